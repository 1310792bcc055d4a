"""Playing a scenario to its end in the fast simulator."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from math import inf

from twin.control.thresholds import scenario_plan
from twin.simulator.monitor import Monitor
from twin.simulator.paced_agents import PacedAgents
from twin.simulator.population import Population
from twin.simulator.request import AgentClass
from twin.simulator.results.record import RunRecord
from twin.simulator.results.result import Result
from twin.simulator.results.summarise import summarise
from twin.simulator.results.trust import crowding_warnings
from twin.simulator.results.use import UseRecorder
from twin.simulator.steering import OfflineSteering
from twin.simulator.twin import Twin
from twin.specs.scenario import Scenario
from twin.specs.topology import lay_out
from twin.specs.workload import Workload
from twin.workloads.load import LoadedWorkload, load_workload
from twin.workloads.steady import SteadyTrajectories


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Finished requests form no cycles, and the collector would spend a quarter of a run looking for some."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def simulate(
    scenario: Scenario, progress: Callable[[float], None] | None = None, most_under_way: float = inf
) -> Result:
    """Simulate a scenario. Now and then, `progress` is told the share of the run that is done.

    Sessions at a set request rate stop sending once more than `most_under_way` requests are unanswered.
    """
    load = load_workload(scenario)
    twin = build(scenario, load, most_under_way)
    monitor = Monitor(twin.hardware, twin.instances, twin.batching, twin.dispatcher.scheduler)
    use = UseRecorder(monitor.read(0), least_duration_s=max(load.starts_s))
    last_start_s = max(load.starts_s)
    while (twin.agents.active or twin.clock.now < last_start_s) and not twin.clock.idle:
        twin.clock.run(until=use.next_s)
        use.add(monitor.read(twin.clock.now))
        if progress:
            progress(min(1, _share_done(load, twin)))
    result = summarise(scenario, load, _record_of(twin, use))
    return result.model_copy(update={"warnings": result.warnings + crowding_warnings(result.use.mean)})


def build(scenario: Scenario, load: LoadedWorkload, most_under_way: float = inf) -> Twin:
    """Return a twin with the scenario's agents and faults scheduled, ready for its clock to run."""
    cluster = scenario.cluster
    workload = scenario.workload
    plan = scenario_plan(scenario, load.traffic)
    twin = Twin(cluster, lay_out(cluster), plan, workload)
    twin.faults.schedule(scenario.faults)
    for part, part_load, agent_class in zip(workload.parts, load.parts, twin.agents.classes, strict=True):
        if part.preset or part.benchmark:
            twin.limits.require(part.longest_tokens or 0)
        if part_load.paced:
            PacedAgents(twin.clock, twin.agents, agent_class, part_load.paced, most_under_way)
        else:
            _start_agents(twin, part, part_load, agent_class)

    # Without a slow NIC, steering would only measure the rates that the plan already assumes.
    if plan.switches.steer and any(fault.kind == "nic" for fault in scenario.faults):
        efficiency = cluster.calibration.storage_efficiency
        OfflineSteering(twin.clock, twin.hardware.nodes(), twin.agents, efficiency, twin.follow).start(plan)
    return twin


def _start_agents(twin: Twin, workload: Workload, load: LoadedWorkload, agent_class: AgentClass) -> None:
    if not load.trajectories:
        trajectories = SteadyTrajectories(workload, load.seed, twin.cluster.block_tokens)
        population = Population(twin.clock, twin.agents, agent_class, trajectories, workload.agents)
        twin.clock.at(max(load.starts_s), population.resize, 0)
        return
    for trajectory, start_s in zip(load.trajectories, load.starts_s, strict=True):
        twin.agents.start(trajectory, start_s, agent_class)
    if agent_class is twin.agents.classes[0]:
        twin.agents.burst_trajectories = cycle(load.trajectories)


def _share_done(load: LoadedWorkload, twin: Twin) -> float:
    return load.share_done(twin.clock.now, [each.counts.submitted for each in twin.agents.classes])


def _record_of(twin: Twin, use: UseRecorder) -> RunRecord:
    hardware = twin.hardware
    return RunRecord(
        completed=twin.log.take(),
        counts=[each.counts for each in twin.agents.classes],
        use=use.series(),
        read_bytes={
            role: sum(node.storage_rx.booked_bytes for node in pool.nodes)
            for role, pool in hardware.pools.items()
        },
        retained_sent_bytes=sum(node.retained_sent_bytes for node in hardware.nodes()),
        write_bytes=sum(node.storage_tx.booked_bytes for node in hardware.nodes()),
        most_think_s=twin.agents.most_think_s,
    )
