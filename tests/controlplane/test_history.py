"""Samples become the status, history, alerts and metrics."""

from itertools import groupby

import pytest
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from controlplane.access.actors import COMMAND_LINE
from controlplane.alerts import delivery, destinations
from controlplane.telemetry import history, node_history
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.models import Rollup, StoredClusterState, StoredSample
from dashboard.cluster.chart_points import history_points


def reads(operator, query=""):
    found = operator.get(f"clusters/c/telemetry?{query}")
    return found["step_s"], [point["read_bytes_per_s"]["prefill"] for point in found["points"]]


def test_a_late_sample_lands_in_its_own_second_and_a_gap_stays_a_gap(operator, clock, agent):
    prompt = agent("a")
    late = agent("b")
    for ago in 60, 59, 2:
        prompt.report(clock.now - ago, 1e9)
    clock.tick(0)
    late.report(clock.now - 59, 2e9)
    clock.tick(0)
    assert reads(operator) == (1, [1e9, 3e9, 1e9])
    assert [(node["name"], node["stale"]) for node in operator.get("clusters/c/status")["nodes"]] == [
        ("a", False),
        ("b", True),
    ]


def test_a_week_comes_from_wide_rollups_and_everything_expires_in_its_turn(operator, clock, agent):
    host = agent()
    start = clock.now
    for number in range(15):
        host.report(start - 900 + 60 * (number + 1), number * 1e9, interval_s=60)
    clock.tick(0)
    assert reads(operator, f"since={start - 7 * 86400}") == (900, [7e9])
    for days, widths in (1, {60, 900}), (4, {900}), (401, set()):
        history.expire(start + days * 86400)
        assert set(Rollup.objects.values_list("width_s", flat=True)) == widths
    assert not StoredSample.objects.exists()


def test_a_rollup_that_the_release_stored_is_read_and_added_to(operator, clock, agent, cluster):
    stored = {"prefill.nodes": 1, "prefill.storage_bytes": 2e9, "ttft": 0.6, "ttft|0.1|0.2": 4}
    cluster.rollups.create(width_s=1, start=clock.now - 1, covered="1", aggregate=stored)
    agent().report(clock.now, 1e9)
    clock.tick(0)
    [point] = operator.get("clusters/c/telemetry")["points"]
    assert point["read_bytes_per_s"] == {"prefill": 3e9, "decode": None}
    assert point["ttft_s"] == pytest.approx({"mean": 0.15, "p50": 0.15, "p99": 0.199})


def test_a_status_that_an_older_worker_stored_is_worked_out_afresh(operator, clock, agent):
    agent().report(clock.now, 2e9)
    clock.tick(0)
    StoredClusterState.objects.update(status='{"at": 1}')
    assert operator.get("clusters/c/status")["read_bytes_per_s"]["prefill"] == 2e9


def test_node_snapshots_thin_out_after_an_hour_and_expire_after_a_week(operator, clock, agent, cluster):
    host = agent()
    start = clock.now
    for received in 1e10, 2e10:
        host.report(clock.now, received)
        clock.tick(0)
        clock.now += 5
    heat_map = operator.get(f"clusters/c/telemetry/nodes?since={start}")
    assert heat_map["nodes"] == ["host"]
    assert heat_map["storage_nic_use"] == [[0.2, 0.4, None]]
    for days, times in (0, {start, start + 5}), (1, {start}), (8, set()):
        node_history.expire(start + days * 86400)
        assert set(cluster.node_snapshots.values_list("at", flat=True)) == times


def test_found_topology_is_compared_with_the_declared(operator, clock, agent):
    agent("prefill-0").report(clock.now)
    assert (
        "prefill-0: eth0 is found as storage, but not declared"
        in operator.get("clusters/c/inventory")["differences"]
    )


def alerts(operator):
    return {(each["kind"], each["subject"], each["state"]) for each in operator.get("alerts")["items"]}


def test_only_a_condition_that_lasts_is_an_alert_and_the_webhook_hears_of_it_in_the_end(
    operator, clock, agent, configure, exporter
):
    def run(seconds, received, ttft_s):
        for _ in range(seconds // 5):
            host.report(clock.now, received, 5, ttft={"bins": [[0, None, 1]], "sum_s": ttft_s})
            clock.tick(5)

    host = agent()
    hook = exporter(None)
    configure(ALERT_WEBHOOK=hook.url)
    (webhook,) = destinations.configured()
    run(30, 4.9e10, 9)
    run(30, 1e9, 1)
    assert alerts(operator) == set()
    run(90, 4.9e10, 9)
    assert alerts(operator) == {("slo", "ttft", "firing"), ("diagnosis", "storage_nics", "firing")}
    delivery.deliver(webhook)
    hook.text = ""
    for _ in range(2):
        delivery.deliver(webhook)
    run(60, 1e9, 1)
    delivery.deliver(webhook)
    assert [[alert["state"] for alert in body["alerts"]] for body in hook.posted] == [
        ["firing"] * 2,
        ["resolved"] * 2,
    ]
    assert "The mean TTFT is 9" in hook.posted[0]["text"]
    assert operator.get("alerts?state=firing")["count"] == 0


def test_a_stale_agent_is_an_alert_until_it_is_forgotten(operator, clock, agent):
    agent().report(clock.now)
    for _ in range(4):
        clock.tick(30)
    assert alerts(operator) == {("stale_agent", "host", "firing")}
    assert operator("DELETE", "clusters/c/agents/host").status_code == 204
    for _ in range(2):
        clock.tick(30)
    assert (alerts(operator), operator.get("clusters/c/status")["nodes"]) == (
        {("stale_agent", "host", "resolved")},
        [],
    )


def test_a_rolling_replacement_raises_no_alarm_and_keeps_the_instance(operator, clock, agent):
    host = agent()
    start = clock.now
    for state in ["ready"] + ["retired"] * 6 + ["starting"] * 30 + ["ready"]:
        host.report(clock.now, interval_s=10, instances=[{"name": "d0", "role": "decode", "state": state}])
        clock.tick(10)
    (instance,) = operator.get("clusters/c/status")["instances"]
    assert not {"paces", "step_times"} & set(instance)
    assert (alerts(operator), instance["state"], instance["first_seen_at"]) == (set(), "ready", start)


def test_metrics_need_a_token_and_leave_out_what_is_unknown(api, clock, agent):
    agent().report(clock.now, 2e9)
    clock.tick()
    assert Client().get("/metrics").status_code == 401
    text = (
        Client().get("/metrics", headers={"Authorization": f"Bearer {api('viewer').token}"}).content.decode()
    )
    found = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert [(s.labels["side"], s.value) for s in found["twinpath_read_bytes_per_second"]] == [
        ("prefill", pytest.approx(2e9))
    ]
    assert (found["twinpath_plan_number"][0].value, found["twinpath_hit_ratio"]) == (1, [])


def drawn_lines(since, until):
    """Return the first and last time of each unbroken line that a chart of the range has."""
    points = history_points(telemetry.read_history(COMMAND_LINE, "c", since, until))
    stretches = [
        list(group) for has_data, group in groupby(points, lambda point: bool(point.data)) if has_data
    ]
    return [(stretch[0].at, stretch[-1].at) for stretch in stretches]


@pytest.mark.parametrize("window_s", [600, 3600, 86400, 7 * 86400])
@pytest.mark.parametrize("outage_at_s", [60, 70, 110])
def test_no_view_draws_a_line_across_an_outage(clock, agent, window_s, outage_at_s):
    host = agent()
    start = clock.now
    clock.now += 300
    for second in range(10, 310, 10):
        if not outage_at_s < second <= outage_at_s + 100:
            host.report(start + second, interval_s=10)
    clock.tick(0)
    assert drawn_lines(clock.now - window_s, clock.now) == [
        (start, start + outage_at_s - 1),
        (start + outage_at_s + 100, start + 299),
    ]


@pytest.mark.parametrize("window_s", [600, 3600])
def test_a_second_without_a_sample_does_not_break_a_line(clock, agent, window_s):
    host = agent()
    start = clock.now
    clock.now += 33
    for second in 10, 21, 33:
        host.report(start + second, interval_s=10)
    clock.tick(0)
    assert drawn_lines(clock.now - window_s, clock.now) == [(start, start + 32)]


@pytest.mark.parametrize("window_s", [3600, 86400, 7 * 86400])
def test_the_heat_maps_of_a_young_cluster_show_its_nodes_in_every_view(operator, clock, agent, window_s):
    clock.now += 7
    agent().report(clock.now, 1e10)
    clock.tick(1)
    heat_map = operator.get(f"clusters/c/telemetry/nodes?since={clock.now - window_s}")
    [[*before, latest]] = heat_map["storage_nic_use"]
    assert (set(before), latest) == ({None}, 0.2)
    assert 0 <= clock.now - heat_map["times"][-1] < heat_map["step_s"]


def test_an_outage_leaves_a_blank_in_the_last_hours_heat_maps(operator, clock, agent):
    host = agent()
    for second in range(0, 185, 5):
        if not 10 <= second < 110:
            host.report(clock.now, 1e10, interval_s=5)
            clock.tick(0)
        clock.now += 5
    [row] = operator.get(f"clusters/c/telemetry/nodes?since={clock.now - 3600}")["storage_nic_use"]
    assert row[-4:] == [0.2, None, 0.2, 0.2]
