"""The highest load that stays within the SLO, found by simulation."""

from collections.abc import Callable
from math import log
from typing import NamedTuple

from twin.analysis.run_size import MAX_RUN_REQUESTS, steady_scenario
from twin.cost.throughput import estimate_capacity
from twin.schema import Spec
from twin.simulator.results.result import Result
from twin.simulator.run import simulate
from twin.specs.scenario import Scenario
from twin.workloads.load import load_workload, mean_request

MOST_PROBES = 16
TOLERANCE = 1.03


class Probe(Spec):
    load: float
    requests_per_s: float
    output_tokens_per_s: float
    ttft_s: float | None
    tpot_s: float | None
    """Both by the SLO's statistic."""
    within_slo: bool


class Capacity(Spec):
    key: str
    """What `load` sets."""
    best: Probe | None
    """None if even the lightest load that was tried misses the SLO."""
    bounded: bool
    """A higher load was found to miss it."""
    probes: list[Probe]


class Found(NamedTuple):
    capacity: Capacity
    scenario: Scenario
    result: Result


def find_capacity(
    scenario: Scenario,
    progress: Callable[[float], None] = lambda share: None,
    most_probes: int = MOST_PROBES,
    lighter: tuple[float, ...] = (),
) -> Found:
    """With the run at the best load, or else at the lightest. `lighter` shares of it are run too."""
    scenario, key, load, most = _starting_point(scenario)
    runs: list[tuple[Probe, Scenario, Result]] = []

    def attempt(load: float) -> bool:
        load = min(most, max(1, round(load)) if key == "agents" else float(f"{load:.3g}"))
        if any(probe.load == load for probe, _, _ in runs):
            return False
        tried = scenario.model_copy(update={"workload": scenario.workload.model_copy(update={key: load})})
        result = simulate(tried, lambda share: progress(1 - 0.75 ** (len(runs) + share)))
        runs.append((_probe(load, result), tried, result))
        return True

    while load and len(runs) < most_probes and attempt(load):
        load = _next_load([probe for probe, _, _ in runs], scenario, key) or 0
    highest = max((probe.load for probe, _, _ in runs if probe.within_slo), default=0)
    for share in lighter if highest else ():
        attempt(share * highest)
    runs.sort(key=lambda run: run[0].load)
    good = [run for run in runs if run[0].within_slo]
    best = max(
        good, key=lambda run: run[0].requests_per_s if key == "agents" else run[0].load, default=runs[0]
    )
    probes = [probe for probe, _, _ in runs]
    capacity = Capacity(
        key=f"workload.{key}",
        best=best[0] if good else None,
        bounded=not probes[-1].within_slo,
        probes=probes,
    )
    return Found(capacity, *best[1:])


def _starting_point(scenario: Scenario) -> tuple[Scenario, str, float, float]:
    """Also the key that sets this workload's load, its first value and its highest."""
    workload = scenario.workload
    if workload.trace and not workload.rate and max(load_workload(scenario).starts_s):
        return scenario, "time_scale", workload.time_scale, 1e6
    if workload.trace or workload.rate:
        return scenario, "rate", workload.rate or 1, 1e6
    guess = estimate_capacity(scenario, mean_request(scenario))
    if not workload.duration_s:
        scenario = steady_scenario(scenario, guess.requests_per_s, guess.cycle_s)
    most = MAX_RUN_REQUESTS * guess.cycle_s / (scenario.workload.duration_s or 1)
    return scenario, "agents", guess.requests_per_s * guess.cycle_s, max(1, min(1_000_000, round(most)))


def _probe(load: float, result: Result) -> Probe:
    """A run too short to have a steady state is judged as a whole."""
    figures, rates, statistic = (
        result.steady or result,
        result.steady or result.throughput,
        result.slo.statistic,
    )
    return Probe(
        load=load,
        requests_per_s=rates.requests_per_s or 0,
        output_tokens_per_s=rates.output_tokens_per_s or 0,
        ttft_s=getattr(figures.ttft_s, statistic),
        tpot_s=getattr(figures.tpot_s, statistic),
        within_slo=result.steady.within_slo if result.steady else result.slo.met,
    )


def _next_load(probes: list[Probe], scenario: Scenario, key: str) -> float | None:
    def strain(probe: Probe) -> float:
        """1 at the SLO."""
        share = max((probe.ttft_s or 0) / scenario.slo.ttft_s, (probe.tpot_s or 0) / scenario.slo.tpot_s)
        return min(max(share, 1e-3), 0.999) if probe.within_slo else max(share, 1.001)

    high = min((each for each in probes if not each.within_slo), key=lambda each: each.load, default=None)
    below = [each for each in probes if each.within_slo and not (high and each.load > high.load)]
    low = max(below, key=lambda each: each.load, default=None)
    if not (low and high):
        edge = low or high
        assert edge
        step = min(2 ** len(probes), max(1.1 ** len(probes) ** 2, max(strain(edge), 1 / strain(edge)) ** 0.5))
        return float(edge.load * step if low else edge.load / step)
    # A steady population that has saturated something is served no faster for being larger.
    if high.load <= TOLERANCE * low.load or (
        key == "agents" and high.requests_per_s <= TOLERANCE * low.requests_per_s
    ):
        return None
    between = log(strain(low)) / log(strain(low) / strain(high))
    return float(low.load * (high.load / low.load) ** min(0.75, max(0.25, between)))
