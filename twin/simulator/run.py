"""Plays a scenario to its end."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle

from twin.control.thresholds import make_plan
from twin.simulator.monitor import Monitor
from twin.simulator.population import Population
from twin.simulator.results.result import Result
from twin.simulator.results.summarise import summarise
from twin.simulator.steering import Steering
from twin.simulator.twin import Twin
from twin.specs.scenario import Scenario
from twin.specs.topology import lay_out
from twin.workloads.load import LoadedWorkload, load_workload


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
    while twin.agents and not twin.clock.idle:
        twin.clock.run(until=monitor.next_s)
        monitor.sample()
        if progress and (duration_s := scenario.workload.duration_s):
            progress(min(1, twin.clock.now / duration_s))
        elif progress:
            progress(min(1, (len(twin.log) + twin.rejected.total()) / load.expected_requests))
    return summarise(scenario, load, twin, monitor)


def build(scenario: Scenario, load: LoadedWorkload) -> Twin:
    cluster, workload = scenario.cluster, scenario.workload
    plan = make_plan(
        cluster, scenario.policy.switches(), load.traffic, cluster.prefill.hardware.storage_bytes_per_s
    )
    twin = Twin(cluster, lay_out(cluster), plan, workload.max_think_s)
    if workload.preset:
        twin.limits.require(workload.longest_tokens or 0)
    twin.faults.schedule(scenario.faults)
    if workload.duration_s:
        twin.clock.at(workload.duration_s, Population(twin, workload, scenario.seed).resize, 0)
    else:
        for trajectory, start_s in zip(load.trajectories, load.starts_s, strict=True):
            twin.play(trajectory, start_s)
        again = cycle(load.trajectories)
        twin.faults.start_agents = lambda count: [
            twin.play(next(again), twin.clock.now) for _ in range(count)
        ]
    if plan.switches.steer and any(fault.kind == "nic" for fault in scenario.faults):  # else it finds nothing
        Steering(twin)
    return twin
