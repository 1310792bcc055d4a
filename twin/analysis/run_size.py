"""These functions estimate how many requests a run simulates, and make a run smaller."""

from collections.abc import Callable, Iterable, Iterator
from math import gcd
from typing import NamedTuple

from twin.errors import InputError
from twin.specs.cluster import ClusterSpec
from twin.specs.fault import Fault
from twin.specs.scenario import Scenario
from twin.specs.study import SweepPoint, label_of
from twin.specs.workload import MAX_AGENTS, MAX_DURATION_S, Workload
from twin.workloads.load import profile_generated

MAX_RUN_REQUESTS = 10_000_000
MAX_TOTAL_REQUESTS = 200_000_000
TYPICAL_RUNS_IN_CAPACITY_SEARCH = 6
TYPICAL_TURNS_IN_TRACE_AGENT = 100
MIN_TURN_S = 1
"""A turn is taken to last this long, which overestimates the number of turns in a given time."""

STEADY_TURNS = 6
"""Each agent takes at least this many turns in a steady run. The first half are warm-up."""
MAX_STEADY_TURNS = 100
STEADY_REQUESTS = 8000
"""A steady run with few agents is made longer until it has this many requests, to steady its means."""
MIN_SLICE_ENGINES = 4
"""A copy keeps this many engines, since fewer would even out the load much less well than the whole."""


class ScaledScenario(NamedTuple):
    scenario: Scenario
    factor: int
    """The original has this many times the nodes, the storage and the agents."""


def expected_requests(scenario: Scenario, trace_requests: int = 0) -> float:
    """Return about how many requests the scenario submits, in all classes. A trace's count must be given."""
    first, *others = scenario.workload.parts
    block_tokens = scenario.cluster.block_tokens
    burst_agents = sum(fault.agents or 0 for fault in scenario.faults)  # They join the first class.
    requests = _requests_of(first, block_tokens, trace_requests, burst_agents)
    return requests + sum(_requests_of(part, block_tokens, trace_requests, 0) for part in others)


def expected_requests_of_each(scenarios: Iterable[Scenario], trace_requests: int) -> Iterator[float]:
    # Profiling a workload is slow, and most sweeps vary something else.
    known: dict[tuple[Workload, tuple[Fault, ...]], float] = {}
    for scenario in scenarios:
        key = scenario.workload, scenario.faults
        if key not in known:
            known[key] = expected_requests(scenario, trace_requests)
        yield known[key]


def _requests_of(workload: Workload, block_tokens: int, trace_requests: int, burst_agents: int) -> float:
    if workload.requests_per_s:
        return workload.paced_requests + TYPICAL_TURNS_IN_TRACE_AGENT * burst_agents
    if workload.trace:
        return trace_requests * workload.trace_load + TYPICAL_TURNS_IN_TRACE_AGENT * burst_agents

    turns_in_trajectory = profile_generated(workload, 0, block_tokens).mean_turns
    if workload.duration_s:
        turns_per_agent = workload.duration_s / (workload.pause_s + MIN_TURN_S)
    else:
        turns_per_agent = turns_in_trajectory
    return workload.generated_trajectories * turns_per_agent + burst_agents * turns_in_trajectory


def require_affordable(points: list[SweepPoint], trace_requests: int, find_capacity: bool) -> None:
    """Raise InputError if one point, or all of them together, would keep a server's workers too long."""
    scenarios = [point.scenario for point in points]
    total = 0.0
    for point, requests in zip(points, expected_requests_of_each(scenarios, trace_requests), strict=True):
        if requests > MAX_RUN_REQUESTS:
            raise InputError(
                f"{label_of(point.settings) or 'the run'} has about {requests:,.0f} requests, and the most "
                f"is {MAX_RUN_REQUESTS:,}; use fewer agents, or run it with `twinpath simulate`"
            )
        total += requests

    if find_capacity:
        total *= TYPICAL_RUNS_IN_CAPACITY_SEARCH
    if total > MAX_TOTAL_REQUESTS:
        raise InputError(
            f"these runs have about {total:,.0f} requests in all, and the most is {MAX_TOTAL_REQUESTS:,}; "
            "vary fewer values, or use fewer seeds"
        )


def steady_scenario(scenario: Scenario, requests_per_s: float, cycle_s: float) -> Scenario:
    """Return the scenario with a fixed number of agents, run just long enough to reach a steady state.

    `cycle_s` is the time of one turn and its pause. By Little's law, it and the rate give the agents.
    Classes share those agents as they share the scenario's.
    """
    duration_s = steady_duration_s(requests_per_s, cycle_s)
    multiple = requests_per_s * cycle_s / total_agents(scenario.workload)
    return with_each_part(
        scenario,
        lambda part: {"agents": whole_agents(multiple * part.agents), "duration_s": duration_s, "rate": None},
    )


def steady_duration_s(requests_per_s: float, cycle_s: float) -> float:
    """Return how long a fixed number of agents must run for their means to be steady."""
    enough_requests_s = STEADY_REQUESTS / max(requests_per_s, 1e-9)
    duration_s = max(STEADY_TURNS * cycle_s, min(enough_requests_s, MAX_STEADY_TURNS * cycle_s))
    return min(MAX_DURATION_S, max(1, round(duration_s)))


def total_agents(workload: Workload) -> int:
    return sum(part.agents for part in workload.parts)


def whole_agents(agents: float) -> int:
    """Return the nearest number of agents that a workload allows."""
    return min(MAX_AGENTS, max(1, round(agents)))


def scale_down(scenario: Scenario, wanted_factor: float) -> ScaledScenario:
    """Divide a steady scenario's nodes, storage and agents by one whole number.

    That number is the smallest that reaches `wanted_factor` and leaves whole instances, or else the largest
    that leaves whole instances. A scenario with faults is not divided, because a fault names one node.
    Nor is one with groups of shared prefixes, which fewer engines would have less room to cache.
    """
    cluster = scenario.cluster
    has_groups = any(part.benchmark and part.benchmark.prefix_groups > 1 for part in scenario.workload.parts)
    possible = [1] if scenario.faults or has_groups else _factors_that_leave_whole_instances(cluster)
    large_enough = [factor for factor in possible if factor >= wanted_factor]
    factor = min(large_enough, default=max(possible))

    smaller = scenario.model_copy(update={"cluster": _divided_cluster(cluster, factor)})
    smaller = with_each_part(smaller, lambda part: {"agents": whole_agents(part.agents / factor)})
    return ScaledScenario(smaller, factor)


def fewest_engines(cluster: ClusterSpec) -> int:
    """Return the number of engines in the pool that has the fewest."""
    return min(pool.gpus // pool.tp for pool in cluster.pools.values())


def with_workload(scenario: Scenario, **changes: object) -> Scenario:
    """Return a copy of the scenario with these keys of its workload changed. They are not validated."""
    workload = scenario.workload.model_copy(update=changes).ending_by_duration()
    return scenario.model_copy(update={"workload": workload})


def with_each_part(scenario: Scenario, changes_to: Callable[[Workload], dict[str, object]]) -> Scenario:
    """Return a copy of the scenario with each class changed, or its workload if it has no classes."""
    workload = scenario.workload
    if not workload.classes:
        return with_workload(scenario, **changes_to(workload))
    classes = tuple(each.model_copy(update=changes_to(each)) for each in workload.classes)
    return with_workload(scenario, classes=classes)


def with_trace_at(scenario: Scenario, path: str) -> Scenario:
    """Return a copy of the scenario that reads this file, wherever it plays a trace."""
    return with_each_part(scenario, lambda part: {} if part.trace is None else {"trace": path})


def _factors_that_leave_whole_instances(cluster: ClusterSpec) -> list[int]:
    instances = [cluster.instance_count(role) for role in cluster.pools]
    nodes = [pool.nodes for pool in cluster.pools.values()]
    largest = gcd(*instances, *nodes)
    return [factor for factor in range(1, largest + 1) if largest % factor == 0]


def _divided_cluster(cluster: ClusterSpec, factor: int) -> ClusterSpec:
    changes: dict[str, object] = {}
    for role, pool in cluster.pools.items():
        changes[role] = pool.model_copy(update={"nodes": pool.nodes // factor})
    if store := cluster.store:
        capacity_gb = None if store.capacity_gb is None else store.capacity_gb / factor
        changes["storage"] = store.model_copy(
            update={"gb_per_s": store.gb_per_s / factor, "capacity_gb": capacity_gb}
        )
    return cluster.model_copy(update=changes)
