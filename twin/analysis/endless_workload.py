"""A simulated cluster plays a fixed number of agents without end. This turns any workload into that."""

from contextlib import suppress
from typing import NamedTuple

from twin.analysis.run_size import whole_agents
from twin.cost.memory import MemoryLimits
from twin.errors import InputError
from twin.simulator.results.result import ClassResult, Result
from twin.simulator.run import simulate
from twin.specs.definition import MAX_SIMULATED_AGENTS
from twin.specs.scenario import Scenario
from twin.specs.workload import MAX_DURATION_S, Workload
from twin.units import per_second, seconds
from twin.workloads.summary import summarised_trace

MIN_DURATION_S = 60
SAME_CAPACITY_SHARE = 0.9
"""Two workloads whose highest request rates are this close are taken to load a cluster alike."""
TRIAL_REQUESTS = 5000
"""The run that finds how long a request takes has about this many requests."""


class EndlessWorkload(NamedTuple):
    workload: Workload
    notes: list[str]
    """The notes say how it differs from the scenario's own."""


def endless_workload(scenario: Scenario) -> EndlessWorkload:
    """Return generated agents that offer the scenario's cluster about the same load as its workload does."""
    parts = scenario.workload.parts
    if all(part.is_population for part in parts):
        endless = [part.unpaced().model_copy(update={"agents": part.agents}) for part in parts]
        return EndlessWorkload(_joined(scenario, endless), notes=[])

    own = simulate(scenario)
    results = _by_part(scenario, own)
    rates = [
        part.requests_per_s or _served_per_s(result) for part, result in zip(parts, results, strict=True)
    ]
    generated = [_generated(scenario, part) for part in parts]
    trial = _trial(scenario, generated, rates)
    notes = []
    if scenario.workload.traces:
        notes.append(
            "A simulated cluster cannot replay a trace. Its agents draw their requests from the trace's "
            "length distributions, at the trace's hit rate, so its figures will differ from the result's."
        )
        # Histograms give the longest prompts their full share of new tokens, which few traces do.
        capacity_share = _capacity_share(trial, own)
        if capacity_share < SAME_CAPACITY_SHARE:
            notes.append(
                f"Those requests take {1 / capacity_share:.1f} times the work of the trace's. To load the "
                f"cluster as the result does, fewer are sent than its {per_second(sum(rates))} a second."
            )
            rates = [rate * capacity_share for rate in rates]
            trial = _trial(scenario, generated, rates)
    endless, agent_notes = _with_agents(generated, rates, _by_part(scenario, trial))
    return EndlessWorkload(_joined(scenario, endless), notes + agent_notes)


def _generated(scenario: Scenario, part: Workload) -> Workload:
    """Return the part with no pace, and with a trace's histograms in place of the trace."""
    part = part.unpaced()
    if part.trace is None:
        return part
    summary = summarised_trace(scenario.model_copy(update={"workload": part}))
    # A class keeps its name, its priority and its SLO.
    return _without_what_cannot_fit(scenario, part.model_copy(update=dict(summary)))


def _without_what_cannot_fit(scenario: Scenario, part: Workload) -> Workload:
    """Drop the histogram's longest prompts while an engine would reject them, as it does the trace's."""
    limits = MemoryLimits(scenario.cluster, scenario.policy.switches())
    while part.observed and len(part.observed.prompt_tokens) > 1:
        with suppress(InputError):
            limits.require(part.longest_tokens or 0)
            break
        shorter = part.observed.model_copy(update={"prompt_tokens": part.observed.prompt_tokens[:-1]})
        part = part.model_copy(update={"observed": shorter})
    return part


def _trial(scenario: Scenario, parts: list[Workload], rates: list[float]) -> Result:
    duration_s = min(MAX_DURATION_S, max(MIN_DURATION_S, TRIAL_REQUESTS / sum(rates)))
    paced = [
        part.model_copy(update={"requests_per_s": rate, "duration_s": duration_s})
        for part, rate in zip(parts, rates, strict=True)
    ]
    return simulate(scenario.model_copy(update={"workload": _joined(scenario, paced)}))


def _capacity_share(result: Result, other: Result) -> float:
    """Return the highest request rate that one run's workload allows, over that of the other's."""
    if result.headroom is None or other.headroom is None:
        return 1
    return result.headroom.requests_per_s / other.headroom.requests_per_s


def _with_agents(
    parts: list[Workload], rates: list[float], results: list[Result | ClassResult]
) -> tuple[list[Workload], list[str]]:
    """Give each part the agents that send its rate. By Little's law, that is the rate times a turn's time."""
    in_flight = [rate * _request_s(result) for rate, result in zip(rates, results, strict=True)]
    pausing = [rate * part.pause_s for rate, part in zip(rates, parts, strict=True)]

    room = MAX_SIMULATED_AGENTS - len(parts) - sum(in_flight)  # Each part's agents may be rounded up.
    if room < 0:
        raise InputError(
            f"this load keeps {sum(in_flight):,.0f} requests in flight, and a simulated cluster has at most "
            f"{MAX_SIMULATED_AGENTS:,} agents; create the cluster for real engines, or use a what-if"
        )
    pause_share = 1 if sum(pausing) <= room else room / sum(pausing)
    endless = []
    for part, busy, idle in zip(parts, in_flight, pausing, strict=True):
        pauses = {"tool_s": part.tool_s * pause_share, "think_s": part.think_s * pause_share}
        endless.append(part.model_copy(update={"agents": whole_agents(busy + idle * pause_share), **pauses}))

    agents = sum(part.agents for part in endless)
    notes = [f"It has {agents:,} agents, which send about {per_second(sum(rates))} requests a second."]
    if pause_share < 1:
        notes.append(
            f"A simulated cluster has at most {MAX_SIMULATED_AGENTS:,} agents, so to keep that rate their "
            f"mean pause is cut to {seconds(room / sum(rates))}. Fewer prefixes then compete for the caches."
        )
    return endless, notes


def _by_part(scenario: Scenario, result: Result) -> list[Result | ClassResult]:
    return [result.classes[each.name] for each in scenario.workload.classes] or [result]


def _served_per_s(result: Result | ClassResult) -> float:
    if result.steady:
        return result.steady.requests_per_s
    if not result.jct_s:
        raise InputError("the scenario completes no request, so it gives no load for a simulated cluster")
    return result.requests.completed / result.jct_s


def _request_s(result: Result | ClassResult) -> float:
    latencies = result.steady or result
    output_tokens = result.tokens["output"] / max(1, result.requests.completed)
    return (latencies.ttft_s.mean or 0) + output_tokens * (latencies.tpot_s.mean or 0)


def _joined(scenario: Scenario, parts: list[Workload]) -> Workload:
    if scenario.workload.classes:
        return scenario.workload.model_copy(update={"classes": tuple(parts)})
    return parts[0]
