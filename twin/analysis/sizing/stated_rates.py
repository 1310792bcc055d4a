"""The request rate that a workload states, in whichever way it states its load."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from twin.analysis.run_size import steady_duration_s, with_each_part
from twin.analysis.sizing.demand import class_sessions, typed_rate
from twin.cost.throughput import estimate_capacity
from twin.errors import InputError
from twin.simulator.results.result import Result
from twin.simulator.run import simulate
from twin.specs.scenario import Scenario
from twin.specs.workload import Workload, WorkloadClass
from twin.units import counted, per_second, seconds
from twin.workloads.paced.sessions import Floats, Sessions

MAX_AGENTS_AT_WORK = 100_000
BUSY_SHARE = 0.1
SHORTEST_BUSY_S = 60
LONGEST_BUSY_S = 3600
"""A fleet is sized for the busiest tenth of a trace, but for at least a minute and at most an hour."""


class StatedRate(NamedTuple):
    requests_per_s: float
    source: str
    """This ends the sentence `The demand is 5 requests a second, which is ...`."""


def states_its_rate(workload: Workload, sessions: Sessions) -> bool:
    """A trace with no timestamps says what its requests are like, but not how many come each second."""
    if workload.trace is None or workload.rate or workload.requests_per_s:
        return True
    return sessions.recorded_times_s() is not None


def stated_rates(scenario: Scenario, progress: Callable[[float], None]) -> list[StatedRate]:
    """Return the rate of each class. That of a number of agents is what today's cluster serves them."""
    parts = scenario.workload.parts
    rates = map(_arrival_rate, parts, class_sessions(scenario))
    arriving = {part: rate for part, rate in zip(parts, rates, strict=True) if rate}
    served = _served_rates(scenario, arriving, progress) if len(arriving) < len(parts) else {}
    return [(arriving | served)[part] for part in parts]


def _arrival_rate(part: Workload, sessions: Sessions) -> StatedRate | None:
    if part.requests_per_s:
        return StatedRate(part.requests_per_s, "the workload's own rate")
    if part.trace and (times_s := sessions.recorded_times_s()) is not None:
        return _busiest_rate(sessions, np.sort(times_s), speed=part.time_scale * part.trace_load)
    if part.rate:
        turns = len(sessions) / sessions.top_level_count
        source = f"what {part.rate:g} new sessions a second send, with {turns:,.3g} turns each"
        return StatedRate(typed_rate(part.rate * turns), source)
    if part.trace:
        name = part.name if isinstance(part, WorkloadClass) else "NAME"
        raise InputError(
            f"the trace of the class {name} has no times, so its share of the requests is unknown; say how "
            f"many of its sessions start a second, as in workload.classes.{name}.rate=0.1"
        )
    return None


def _busiest_rate(sessions: Sessions, times_s: Floats, speed: float) -> StatedRate:
    busy_s = np.clip(BUSY_SHARE * sessions.starts_span_s, SHORTEST_BUSY_S, LONGEST_BUSY_S)
    window_s = float(min(busy_s, times_s[-1] - times_s[0]))
    requests_within = np.searchsorted(times_s, times_s + window_s) - np.arange(len(times_s))
    rate = float(requests_within.max()) / window_s * speed
    return StatedRate(typed_rate(rate), f"the rate in the trace's busiest {seconds(window_s / speed)}")


def _served_rates(
    scenario: Scenario, arriving: dict[Workload, StatedRate], progress: Callable[[float], None]
) -> dict[Workload, StatedRate]:
    """Keep the agents at work on today's cluster, beside the other classes, and measure their rates."""
    parts = scenario.workload.parts
    sessions = dict(zip(parts, class_sessions(scenario), strict=True))
    populations = [part for part in parts if part not in arriving]
    if sum(part.agents for part in populations) > MAX_AGENTS_AT_WORK:
        raise InputError(
            f"over {MAX_AGENTS_AT_WORK:,} agents take too long to simulate; give the demand as a rate"
        )
    duration_s = max(_steady_duration_s(scenario, part, sessions[part]) for part in populations)

    def steady(part: Workload) -> dict[str, object]:
        changes: dict[str, object] = dict(part.unpaced())
        if part in arriving:
            return changes | {"requests_per_s": arriving[part].requests_per_s, "duration_s": duration_s}
        return changes | {"agents": part.agents, "duration_s": duration_s}

    result = simulate(with_each_part(scenario, steady).model_copy(update={"faults": ()}), progress)
    return {part: _rate_of_population(part, result, sessions[part]) for part in populations}


def _rate_of_population(population: Workload, result: Result, sessions: Sessions) -> StatedRate:
    """Agents that a cluster holds up send fewer requests, so the SLO sets the least that they demand."""
    measured = result.classes[population.name] if isinstance(population, WorkloadClass) else result
    slo = measured.slo
    agents = counted(population.agents, "agent")
    cycle_s = population.pause_s + slo.ttft_s + slo.tpot_s * sessions.mean_request.output_tokens
    served_rate = measured.steady.requests_per_s if measured.steady else 0
    if served_rate >= population.agents / cycle_s:
        return StatedRate(typed_rate(served_rate), f"what today's fleet serves to {agents} at work")
    source = (
        f"the least that {agents} at work send if they are answered within the SLO. Today's fleet holds them "
        f"to {per_second(served_rate)}"
    )
    return StatedRate(typed_rate(population.agents / cycle_s), source)


def _steady_duration_s(scenario: Scenario, population: Workload, sessions: Sessions) -> float:
    estimate = estimate_capacity(scenario, sessions.mean_request)
    cycle_s = estimate.cycle_s
    if estimate.requests_per_s:
        cycle_s = max(cycle_s, population.agents / estimate.requests_per_s)
    return steady_duration_s(population.agents / cycle_s, cycle_s)
