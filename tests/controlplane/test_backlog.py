"""Samples count exactly once, whatever their order, and however late or seldom the ticks come."""

import random
from threading import Event, Thread

import pytest
from django.db import connection
from django.test import Client

from controlplane import tasks
from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import services as clusters
from controlplane.outages.causes import Outage
from controlplane.sockets import expiry
from controlplane.telemetry import backlog, overdue, sequences, stalls
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.ingest import Incoming, store
from controlplane.telemetry.models import Boot, Rollup, StoredClusterState, StoredSample
from controlplane.tick import tick
from dashboard.cluster.diagnosis import headline_of, live_banner
from tests.controlplane.conftest import Agent
from twin.specs.definition import ClusterDefinition
from twin.specs.sample import Sample, deflate
from twin.telemetry.cluster_state import ClusterState

HOUR_S = 3600
ENDLESS_SAMPLE = b'{"boot_id": "b", "sequence": 1, "taken_at": 0, "interval_s": 1e15}'


def send(agent, sequence, at, received=1, **more):
    nic = {"name": "eth0", "role": "storage", "speed_bytes_per_s": 5e10, "rx_bytes_per_s": received}
    nodes = [{"name": agent.name, "role": "prefill", "nics": [nic]}]
    fields = {"boot_id": agent.boot_id, "sequence": sequence, "taken_at": at, "interval_s": 1} | more
    store([Incoming.of(agent.source.pk, Sample(nodes=nodes, **fields), 0)])


def bytes_in_history(cluster):
    rollups = cluster.rollups.filter(width_s=900).values_list("aggregate", flat=True)
    return sum(each["prefill.storage_bytes"] for each in rollups)


def banner(cluster):
    return str(live_banner(telemetry.status_of(cluster)))


def test_samples_count_once_in_any_order_and_however_often_they_come(cluster, clock, agent):
    host = agent()
    chance = random.Random(0)
    numbers = [*range(1, 41), *chance.choices(range(1, 41), k=30)]
    chance.shuffle(numbers)
    for turn, number in enumerate(numbers):
        send(host, number, clock.now - 40 + number, received=2**number)
        if turn % 10 == 0:
            clock.tick(0)
    clock.tick(0)
    assert bytes_in_history(cluster) == 2**41 - 2
    assert telemetry.status_of(cluster).read_bytes_per_s.prefill == (2**38 + 2**39 + 2**40) / 3
    assert Boot.objects.values_list("sequence", "gaps", "sampled_at").get() == (40, [], clock.now)


def test_a_late_sample_does_not_bring_back_an_agent_that_has_ended(cluster, clock, agent):
    host = agent()
    send(host, 2, clock.now, final=True)
    clock.tick(0)
    send(host, 1, clock.now - 1)
    clock.tick(0)
    assert bytes_in_history(cluster) == 2
    assert telemetry.status_of(cluster).nodes == []
    assert Boot.objects.get().ended


def test_a_backfill_in_other_steps_adds_only_the_seconds_that_are_missing(cluster, clock, agent):
    source = agent(kind="prometheus")
    now = int(clock.now)
    for step_s, since_s in (15, 60), (10, 120):
        for at in range(now - since_s + step_s, now + 1, step_s):
            send(source, at, at, interval_s=step_s)
    clock.tick(0)
    assert bytes_in_history(cluster) == 120


def test_a_boot_remembers_only_its_newest_gaps(monkeypatch):
    monkeypatch.setattr(sequences, "MAX_GAPS", 3)
    numbers = sequences.StoredNumbers(0, [])
    assert all(numbers.add(number, number) for number in range(2, 20, 2))
    assert numbers.gaps == [[13, 13], [15, 15], [17, 17]]


def test_after_a_slow_tick_the_live_view_waits_for_fewer_old_samples(cluster, clock, agent, monkeypatch):
    monkeypatch.setattr(backlog, "SPARE_NODE_SAMPLES", 38)
    host = agent()
    send(host, 1, clock.now - 200)
    clock.tick(0)
    for number in range(2, 202):
        send(host, number, clock.now - 201 + number)

    def samples_folded_by_a_tick(budget_s):
        monkeypatch.setattr(backlog, "FOLD_BUDGET_S", budget_s)
        before = telemetry.samples_waiting(cluster)
        clock.tick(0)
        assert telemetry.status_of(cluster).at == clock.now
        return before - telemetry.samples_waiting(cluster)

    assert samples_folded_by_a_tick(budget_s=0) == 41
    assert samples_folded_by_a_tick(budget_s=0) == 2
    assert samples_folded_by_a_tick(budget_s=HOUR_S) == 2
    assert samples_folded_by_a_tick(budget_s=HOUR_S) == 40


def test_a_slow_tick_that_takes_every_sample_does_not_say_that_history_is_behind(
    cluster, clock, agent, monkeypatch
):
    monkeypatch.setattr(backlog, "SPARE_NODE_SAMPLES", 6)
    monkeypatch.setattr(backlog, "FOLD_BUDGET_S", 0)
    hosts = [agent(name) for name in ("prefill-0", "prefill-1", "prefill-2")]
    for number in range(1, 4):
        clock.now += 1
        for host in hosts:
            send(host, number, clock.now)
        clock.tick(0)
        assert telemetry.status_of(cluster).history_behind_s == 0
    assert bytes_in_history(cluster) == 9


def test_in_a_backlog_the_live_view_is_current_and_history_catches_up(
    cluster, clock, agent, operator, monkeypatch
):
    monkeypatch.setattr(backlog, "SPARE_NODE_SAMPLES", 6)
    operator("PUT", "clusters/c/policy", {"preset": "adaptive"})
    hosts = [agent(name) for name in ("prefill-0", "prefill-1", "prefill-2")]
    sent = 0

    def report(received):
        nonlocal sent
        clock.now += 1
        for host in hosts:
            host.report(clock.now, received)
            sent += received

    report(1e9)
    clock.tick(0)
    start = clock.now
    for _ in range(90):
        report(1e9)
    delays_s = []
    while not delays_s or delays_s[-1]:
        report(2e9)
        report(2e9)
        clock.tick(0)
        status = operator.get("clusters/c/status")
        delays_s.append(status["history_behind_s"])
        assert status["at"] == clock.now
        assert status["read_bytes_per_s"]["prefill"] == 6e9
        assert operator.get("clusters/c/plan")["avoid"] == []
        points = operator.get(f"clusters/c/telemetry?since={start}")["points"]
        assert {point["nodes_reporting"]["prefill"] for point in points} == {3}
        if len(delays_s) == 1:
            assert "History is 87 s behind" in banner(cluster)
            metrics = Client().get("/metrics", headers={"Authorization": f"Bearer {operator.token}"})
            assert b'twinpath_history_behind_seconds{basis="measured",cluster="c"} 87.0' in metrics.content
    assert len(delays_s) > 20
    assert bytes_in_history(cluster) == sent
    assert "History is" not in banner(cluster)
    assert not cluster.alerts.exists()
    assert set(cluster.incidents.values_list("cause", flat=True)) == {"unknown"}


def test_a_node_that_sends_its_spool_is_not_lost_until_it_falls_silent(cluster, clock, agent, operator):
    operator("PUT", "clusters/c/policy", {"preset": "adaptive"})
    prompt = agent("prefill-0")
    behind = agent("prefill-1")

    def run(seconds, behind_s):
        for _ in range(seconds // 3):
            prompt.report(clock.now, interval_s=3)
            if behind_s:
                behind.report(clock.now - behind_s, interval_s=3)
            clock.tick(3)
        return set(cluster.alerts.values_list("kind", "subject")), operator.get("clusters/c/plan")["avoid"]

    assert run(45, behind_s=200) == (set(), [])
    assert operator.get("clusters/c/status")["history_behind_s"] == 203
    alerts, avoided = run(45, behind_s=None)
    assert ("node_lost", "prefill-1") in alerts
    assert avoided == ["prefill-1"]
    assert operator.get("clusters/c/status")["history_behind_s"] == 0


def test_without_ticks_the_status_and_the_pages_blame_the_control_plane(
    cluster, clock, agent, operator, monkeypatch
):
    host = agent()
    host.report(clock.now)
    clock.tick(0)
    clock.now += 70
    assert headline_of(telemetry.status_of(cluster)) == "No agent is reporting."

    with monkeypatch.context() as patch:
        patch.setattr(stalls, "present_outage", lambda: Outage.DATABASE_FULL)
        assert "The database's disk is full" in banner(cluster)

    for _ in range(10):
        host.report(clock.now)
        clock.now += 1
    status = operator.get("clusters/c/status")
    assert status["ticks_stopped"]
    assert "no tick has ended for 80 s" in status["diagnosis"]["evidence"]
    assert "ticks have stopped" in headline_of(telemetry.status_of(cluster))
    assert "Check the tick worker" in banner(cluster)
    assert "catches up" not in banner(cluster)

    clock.tick(0)
    assert not operator.get("clusters/c/status")["ticks_stopped"]


def test_a_steered_cluster_is_not_called_observed_just_because_ticks_have_stopped(cluster, clock, agent):
    gateway = agent(kind="gateway", follows_plans=True)
    gateway.report(clock.now)
    clock.tick(0)
    for _ in range(30):
        clock.now += 1
        gateway.report(clock.now)
    status = telemetry.status_of(cluster)
    assert (status.ticks_stopped, status.mode) == (True, "steered")


def test_samples_that_no_tick_folds_reach_history_and_then_expire(cluster, clock, agent):
    host = agent()
    for _ in range(30):
        clock.now += 10
        host.report(clock.now, 1, interval_s=10)
    clock.now += HOUR_S
    behind = telemetry.status_of(cluster)
    telemetry.expire(clock.now)
    assert not StoredSample.objects.exists()
    assert bytes_in_history(cluster) == 300
    assert behind.history_behind_s == HOUR_S + 290
    assert telemetry.status_of(cluster).dropped is None


@pytest.mark.parametrize(("later_s", "left"), [(200, 1), (400, 0)])
def test_a_web_process_expires_samples_if_no_worker_does(
    transactional_db, clock, agent, monkeypatch, later_s, left
):
    monkeypatch.setattr(expiry, "CHECK_EVERY_S", 0)
    agent().report(clock.now - HOUR_S)
    clock.now += later_s
    expiry.ExpiryWatch().check().join()
    assert StoredSample.objects.count() == left


@pytest.mark.parametrize("damaged", [b"not deflated", deflate(b"{}"), deflate(ENDLESS_SAMPLE)])
def test_a_sample_that_cannot_be_read_is_dropped_aloud_and_stops_no_other(
    cluster, clock, agent, caplog, damaged
):
    host = agent()
    for ago in 3, 2, 1:
        host.report(clock.now - ago, 1)
    StoredSample.objects.filter(at=clock.now - 2).update(packed=damaged)
    clock.tick(0)
    assert bytes_in_history(cluster) == 2
    assert telemetry.status_of(cluster).dropped.samples == 1
    assert "c: 1 samples were dropped" in caplog.text
    assert "one was from host. History lacks 1 in all." in banner(cluster)


def test_a_state_that_cannot_be_read_starts_afresh(cluster, clock, agent, caplog):
    clock.tick(0)
    StoredClusterState.objects.update(state='{"format": 2, "sources": {"ho')
    agent().report(clock.now, 5)
    clock.tick(0)
    assert telemetry.status_of(cluster).read_bytes_per_s.prefill == 5
    assert "cannot be read" in caplog.text


def test_samples_that_history_cannot_take_are_dropped_after_an_hour(cluster, clock, agent):
    Rollup.objects.create(cluster=cluster, width_s=900, start=clock.now - 900, covered="damaged")
    agent().report(clock.now)
    telemetry.expire(clock.now + HOUR_S - 1)
    assert telemetry.samples_waiting(cluster) == 1
    telemetry.expire(clock.now + HOUR_S + 1)
    assert telemetry.samples_waiting(cluster) == 0
    assert telemetry.status_of(cluster).dropped.samples == 1


def test_a_backlog_that_outgrows_its_ticks_loses_its_oldest(cluster, clock, agent, monkeypatch):
    monkeypatch.setattr(overdue, "MAX_WAITING", 3)
    clock.tick(0)
    host = agent()
    for ago in range(5, 0, -1):
        host.report(clock.now - ago, 10**ago)
    telemetry.expire(clock.now)
    clock.tick(0)
    assert bytes_in_history(cluster) == 1110
    assert telemetry.status_of(cluster).dropped.samples == 2


def test_a_sample_that_an_earlier_release_stored_is_folded_and_not_taken_again(cluster, clock, agent):
    host = agent()
    send(host, 7, clock.now)
    StoredSample.objects.update(cluster_id=None, stored_at=None)
    Boot.objects.update(gaps=None)
    send(host, 6, clock.now - 1)
    clock.tick(0)
    assert bytes_in_history(cluster) == 1


def test_nodes_do_not_go_stale_between_slow_ticks(cluster, clock, agent, monkeypatch):
    advance = ClusterState.advance

    def advance_slowly(state, now):
        clock.now += 4
        return advance(state, now)

    monkeypatch.setattr(ClusterState, "advance", advance_slowly)
    agent().report(clock.now)
    clock.tick(0)
    for later_s, is_stale in (5, False), (10, True):
        clock.now += later_s
        assert [node.stale for node in telemetry.status_of(cluster).nodes] == [is_stale]


def test_a_slow_tick_holds_up_neither_the_other_clusters_nor_the_writer(transactional_db, monkeypatch):
    large, small = (
        clusters.create(COMMAND_LINE, ClusterDefinition(name=name)) for name in ("large", "small")
    )
    Agent(large, "slow").report(1e9, 1)
    has_begun = Event()
    may_end = Event()
    advance = ClusterState.advance

    def advance_slowly(state, now):
        if "slow" in state.sources:
            has_begun.set()
            assert may_end.wait(60)
        return advance(state, now)

    def tick_the_large():
        tasks.tick_cluster(large.pk)
        connection.close()

    monkeypatch.setattr(ClusterState, "advance", advance_slowly)
    slow = Thread(target=tick_the_large)
    slow.start()
    try:
        assert has_begun.wait(60)
        tasks.tick_cluster(large.pk)
        Agent(small).report(1e9, 1)
        tick(small)
        assert (telemetry.samples_waiting(small), telemetry.samples_waiting(large)) == (0, 1)
    finally:
        may_end.set()
        slow.join()
    assert telemetry.samples_waiting(large) == 0


def test_a_tick_stores_nothing_if_another_has_folded_its_samples_meanwhile(
    cluster, clock, agent, monkeypatch
):
    agent().report(clock.now, 1)
    advance = ClusterState.advance

    def be_overtaken(state, now):
        monkeypatch.setattr(ClusterState, "advance", advance)
        tick(cluster)
        return advance(state, now)

    monkeypatch.setattr(ClusterState, "advance", be_overtaken)
    tick(cluster)
    assert bytes_in_history(cluster) == 1
