"""Scrapes that come late, seldom, in parts or not at all."""

import random
import time
from bisect import bisect_right
from functools import partial

import pytest

from agents.node.nic_roles import NicRule
from agents.prometheus.client import PrometheusClient
from agents.prometheus.presence import LOOKBACK_S
from agents.prometheus.source import diagnose_once
from agents.prometheus.target import SourceConfig
from tests.agents.late_fleet import MemoryPrometheus, Target, Watch, remote_write
from tests.exporters import prometheus

START = 1_800_000_000
RECEIVER = ["--web.enable-remote-write-receiver"]


def watch_in_memory(targets, length_s, step_s=15):
    store = MemoryPrometheus()
    return Watch(store, store.write, targets, START, length_s, step_s)


def states(status):
    return {instance.name: instance.state for instance in status.instances}


def assert_adds_up(watch, node_work, engine_work, rel=1e-6):
    counted = watch.work_counted()
    assert counted == pytest.approx(dict.fromkeys(counted, engine_work) | {"bytes": node_work}, rel=rel)
    assert set(watch.times_covered.values()) == {1}


def test_a_real_prometheus_that_is_written_to_late(tmp_path):
    def work(t):
        return min(max(t, 130), 400) - 130

    def late_s(t):
        return 100 if 300 <= t < 330 else 30

    engine = partial(Target, "vllm", work=work, late_s=late_s, skew_s=4)
    targets = [
        engine("a", offset_s=2.5, lost={12, 13}),
        engine("dies", offset_s=7, ends_at=450),
        engine("leaves", offset_s=11, ends_at=450, ending="leaves"),
        engine("silent", offset_s=14, ends_at=450, ending="silent"),
        Target("node", "slow", 60, offset_s=41, work=work, late_s=lambda t: 45, lost={4}),
        Target("node-quick", "quick", 1, offset_s=0.3, work=work),
    ]
    start = int(time.time()) // 60 * 60 - 900
    with prometheus(tmp_path, options=RECEIVER) as url:
        watch = Watch(PrometheusClient(url), partial(remote_write, url), targets, start, 900, step_s=15)
        watch.run(150, 255)
        watch.restart(15)
        watch.run(285, 660)

    for t in range(150, 480, 15):
        if status := watch.statuses.get(t):
            assert set(states(status).values()) == {"ready"}
            assert status.waiting.prefill == 12
            assert [node.read_bytes_per_s is not None for node in status.nodes] == [True, True]
    assert watch.statuses[240].requests_per_s == pytest.approx(20)
    assert states(watch.statuses[525]) == {
        "a": "ready",
        "dies": "stale",
        "leaves": "retired",
        "silent": "ready",
    }
    first_alerts = {key: times[0] for key, times in watch.alerts.items()}
    assert first_alerts == {("instance_lost", "dies"): 495, ("instance_lost", "silent"): 570}
    assert_adds_up(watch, node_work=2 * 270, engine_work=4 * 270)


def test_once_knows_the_rates_at_every_moment_of_a_slow_scrape(tmp_path, monkeypatch):
    targets = [Target("vllm", "a", 60, 17, work=float), Target("node", "a", 120, 95, work=float)]
    start = int(time.time()) - 900
    config = SourceConfig([("prefill", 'role="prefill"')], [NicRule.parse("mlx5_0=storage")])
    with prometheus(tmp_path, options=RECEIVER) as url:
        remote_write(url, [point for target in targets for point in target.points(start, 600)])
        client = PrometheusClient(url)
        for now in range(start + 400, start + 660, 29):
            monkeypatch.setattr(client, "now", partial(float, now))
            status = diagnose_once(client, config, "prometheus")
            assert status.requests_per_s == pytest.approx(5)
            assert status.read_bytes_per_s.prefill == pytest.approx(1e9)


def random_steps(rng, low, high, until):
    """Return a function of time that jumps now and then to another value."""
    times = sorted(rng.uniform(0, until) for _ in range(6))
    values = [rng.uniform(low, high) for _ in range(7)]
    return lambda t: values[bisect_right(times, t)]


def random_bursts(rng):
    """Return work that is done in a few bursts between 250 and 500 s."""
    bursts = [(rng.uniform(250, 470), rng.uniform(0.1, 30), rng.uniform(1, 100)) for _ in range(4)]
    return lambda t: sum(size * min(1, max(0, t - at) / length_s) for at, length_s, size in bursts)


@pytest.mark.parametrize("seed", range(12))
def test_any_late_fleet_stays_live_and_its_history_adds_up(seed):
    rng = random.Random(seed)
    targets = []
    for job in "node", "vllm", "vllm-other":
        interval_s = rng.choice([1, 5, 15, 30, 60, 120])
        longest_late_s = LOOKBACK_S - 2 * interval_s - 15  # Prometheus must list the target as current.
        late_s = random_steps(rng, 0, min(longest_late_s, rng.choice([0, 30, 100])), until=1000)
        for number in range(2):
            lost = {int(rng.uniform(250, 500) / interval_s)}
            offset_s = rng.uniform(0, interval_s)
            work = random_bursts(rng)
            name = f"{job}{number}"
            targets.append(
                Target(job, name, interval_s, offset_s, late_s, rng.uniform(0, 10), work, lost=lost)
            )

    step_s = rng.choice([7, 15, 20, 60])
    watch = watch_in_memory(targets, 1300, step_s)
    stopped_at = rng.randrange(360, 700)
    watch.run(350, stopped_at)
    watch.restart(step_s)
    watch.run(stopped_at + rng.randrange(120), 1000)

    assert not watch.alerts
    for status in watch.statuses.values():
        assert list(states(status).values()) == ["ready"] * 4
        assert status.requests_per_s is not None
        assert [node.read_bytes_per_s is not None for node in status.nodes] == [True, True]
    work = [target.work(1000) for target in targets]
    assert_adds_up(watch, node_work=sum(work[:2]), engine_work=sum(work[2:]))


def test_failed_scrapes_lose_nothing_and_another_step_counts_no_second_twice():
    def work(t):
        return min(max(t, 60), 500) - 60

    failed = {10, 11, 12, 20}
    watch = watch_in_memory([Target(job, job, work=work, failed=failed) for job in ("node", "vllm")], 900)
    watch.run(30, 420)
    watch.restart(60)
    watch.run(420, 900)
    assert_adds_up(watch, node_work=440, engine_work=440)


@pytest.mark.parametrize(
    ("interval_s", "ending", "has_peer", "within_s"),
    [
        (1, "down", True, 15),
        (120, "down", False, 135),
        (1, "silent", True, 60),
        (60, "silent", True, 240),
        (15, "silent", False, 210),
    ],
)
def test_a_target_that_dies_is_lost_however_late_its_job_is(interval_s, ending, has_peer, within_s):
    engine = partial(Target, "vllm", interval_s=interval_s, late_s=lambda t: 30)
    targets = [Target("node", "n"), engine("dies", ends_at=300, ending=ending)]
    if has_peer:
        targets.append(engine("peer"))
    watch = watch_in_memory(targets, 900)
    watch.run(240, 690)
    assert list(watch.alerts) == [("instance_lost", "dies")]
    assert 330 <= watch.alerts["instance_lost", "dies"][0] <= 330 + within_s
    assert max(watch.times_covered) > START + 400  # History has not waited for ever.


def test_when_all_scrapes_stop_for_long_no_node_is_blamed_and_history_catches_up():
    def work(t):
        return min(max(t, 60), 800) - 60

    def away_until(back_at):
        return lambda t: back_at - t if 200 <= t < back_at else 0

    targets = [
        Target(job, f"{job}{number}", 5, late_s=away_until(900 + 20 * number), work=work)
        for job in ("node", "vllm")
        for number in range(2)
    ]
    watch = watch_in_memory(targets, 1100)
    watch.run(60, 1050)
    assert list(watch.alerts) == [("stale_agent", "prometheus")]
    assert 350 < min(watch.alerts["stale_agent", "prometheus"]) < 420
    assert set(states(watch.statuses[1035]).values()) == {"ready"}
    assert_adds_up(watch, node_work=2 * 740, engine_work=2 * 740)


def test_a_restart_is_a_gap_in_history_and_is_counted_once():
    engine = Target(
        "vllm", "a", 30, offset_s=7, work=lambda t: min(t, 200) if t < 300 else min(t, 400) - 1300
    )
    watch = watch_in_memory([engine], 900)
    watch.run(60, 600)
    engines = watch.history.pool("prefill")
    assert engines.restarts.value == pytest.approx(1)
    assert watch.state.instances["a"].restarts == 1
    assert engines.engines.requests.value == pytest.approx(5 * (193 + 93))


def test_an_instance_that_died_before_the_source_started_is_lost():
    watch = watch_in_memory([Target("vllm", "a"), Target("vllm", "dies", ends_at=100)], 900)
    watch.run(300, 315)
    assert list(watch.alerts) == [("instance_lost", "dies")]
