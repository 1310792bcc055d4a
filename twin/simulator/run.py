"""Plays a scenario to its end."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from twin.results.result import Result
from twin.results.summarise import summarise
from twin.scheduling.thresholds import make_plan
from twin.simulator.monitor import Monitor
from twin.simulator.twin import Twin
from twin.specs.scenario import Scenario
from twin.specs.topology import lay_out
from twin.workloads.generate import shape_of
from twin.workloads.load import Load, load_workload


@contextmanager
def _uncollected() -> Iterator[None]:
    """Requests form no cycles, and the collector would spend a quarter of a large run looking for some."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_uncollected()
def simulate(scenario: Scenario, progress: Callable[[float], None] | None = None) -> Result:
    """`progress` is told, now and then, the share of requests that are done."""
    load = load_workload(scenario)
    twin = build(scenario, load)
    monitor = Monitor(twin, max(load.starts_s))
    while not twin.clock.idle:
        twin.clock.run(until=monitor.next_s)
        monitor.sample()
        if progress:
            progress(min(1, (len(twin.log) + twin.rejected.total()) / load.expected_requests))
    return summarise(scenario, load, twin, monitor)


def build(scenario: Scenario, load: Load) -> Twin:
    cluster = scenario.cluster
    plan = make_plan(
        cluster, scenario.policy.switches(), load.traffic, cluster.prefill.hardware.storage_bytes_per_s
    )
    twin = Twin(cluster, lay_out(cluster), plan, scenario.workload.max_think_s)
    if scenario.workload.preset:
        twin.limits.require(shape_of(scenario.workload).max_tokens)
    for trajectory, start_s in zip(load.trajectories, load.starts_s, strict=True):
        twin.play(trajectory, start_s)
    return twin
