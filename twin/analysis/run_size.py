"""How much work a run is, and how to make it less."""

from math import gcd

from twin.errors import InputError
from twin.specs.roles import ROLES
from twin.specs.scenario import Scenario
from twin.specs.study import SweepPoint, label_of
from twin.specs.workload import Workload
from twin.workloads.load import profile_generated

MAX_RUN_REQUESTS, MAX_REQUESTS = 10_000_000, 200_000_000
TYPICAL_PROBES = 6
CYCLES = 6
"""Turns of each agent in a steady run, of which the first half are warm-up."""
FEWEST_REQUESTS = 8000
LEAST_TURN_S = 1


def expected_requests(scenario: Scenario, trace_requests: int = 0) -> float:
    workload, bursts = scenario.workload, sum(fault.agents or 0 for fault in scenario.faults)
    if workload.trace:
        return trace_requests + 100 * bursts
    turns = profile_generated(workload, 0, scenario.cluster.storage.block_tokens)[1]
    each = workload.duration_s / (workload.pause_s + LEAST_TURN_S) if workload.duration_s else turns
    return workload.agents * each + bursts * turns


def require_affordable(points: list[SweepPoint], trace_requests: int, search: bool) -> None:
    known: dict[Workload, float] = {}
    total = 0.0
    for settings, scenario in points:
        if scenario.workload not in known or scenario.faults:
            known[scenario.workload] = expected_requests(scenario, trace_requests)
        if (requests := known[scenario.workload]) > MAX_RUN_REQUESTS:
            raise InputError(
                f"{label_of(settings) or 'the run'} has about {requests:,.0f} requests, and the most is "
                f"{MAX_RUN_REQUESTS:,}; use fewer agents, or play it with `twinpath simulate`"
            )
        total += requests * (TYPICAL_PROBES if search else 1)
    if total > MAX_REQUESTS:
        raise InputError(
            f"that is about {total:,.0f} requests in all, and the most is {MAX_REQUESTS:,}; vary less"
        )


def steady_scenario(scenario: Scenario, requests_per_s: float, cycle_s: float) -> Scenario:
    """With the agents that make that rate if a turn and its pause take `cycle_s`, for just long enough."""
    duration_s = max(CYCLES * cycle_s, min(FEWEST_REQUESTS / max(requests_per_s, 1e-9), 100 * cycle_s))
    agents = min(1_000_000, max(1, round(requests_per_s * cycle_s)))
    update = {"agents": agents, "duration_s": min(1e6, max(1, round(duration_s))), "rate": None}
    return scenario.model_copy(update={"workload": scenario.workload.model_copy(update=update)})


def miniature(scenario: Scenario, shrink: float) -> tuple[Scenario, int]:
    """One of so many equal parts of a steady cluster and its load: `shrink`, if its instances allow."""
    cluster = scenario.cluster
    divisible = [
        parts
        for parts in range(
            1, 1 + (1 if scenario.faults else gcd(cluster.prefill.nodes, cluster.decode.nodes))
        )
        if not any(
            cluster.pool(role).nodes % parts or cluster.pool(role).gpus // parts % cluster.layout(role).gpus
            for role in ROLES
        )
    ]
    parts = next((parts for parts in divisible if parts >= shrink), divisible[-1])
    update: dict[str, object] = {
        role: cluster.pool(role).model_copy(update={"nodes": cluster.pool(role).nodes // parts})
        for role in ROLES
    }
    room = cluster.storage.capacity_gb and cluster.storage.capacity_gb / parts
    update["storage"] = cluster.storage.model_copy(
        update={"gb_per_s": cluster.storage.gb_per_s / parts, "capacity_gb": room}
    )
    workload = scenario.workload.model_copy(
        update={"agents": max(1, round(scenario.workload.agents / parts))}
    )
    return scenario.model_copy(
        update={"cluster": cluster.model_copy(update=update), "workload": workload}
    ), parts
