"""Running one point of a study, and gathering the runs into rows with intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean, stdev
from typing import Any

from twin.analysis.capacity import Capacity, find_capacity
from twin.errors import InputError
from twin.schema import Spec
from twin.simulator.results.result import Result
from twin.simulator.run import simulate
from twin.specs.scenario import Scenario

Json = dict[str, Any]
CURVE = (0.3, 0.6, 0.85)
"""Shares of the highest load, for a curve of latency against load."""


class Outcome(Spec):
    """With `refused` alone if the point cannot run, as when its layout does not fit."""

    refused: str | None = None
    figures: dict[str, float | None] = {}
    result: Result | None = None
    capacity: Capacity | None = None


def run_point(
    scenario: Scenario, search: bool, progress: Callable[[float], None] = lambda share: None
) -> Outcome:
    try:
        capacity, _, result = (
            find_capacity(scenario, progress, lighter=CURVE)
            if search
            else (None, None, simulate(scenario, progress))
        )
    except InputError as error:
        return Outcome(refused=str(error))
    figures = figures_of(result)
    if capacity:
        load, rate = (capacity.best.load, capacity.best.requests_per_s) if capacity.best else (None, None)
        figures = {"capacity_load": load, "capacity_requests_per_s": rate, **figures}
    if scenario.workload.duration_s or capacity:
        figures["jct_s"] = None
    return Outcome(figures=figures, result=result, capacity=capacity)


def figures_of(result: Result) -> dict[str, float | None]:
    """After warm-up, where the run has one."""
    latency, rates = result.steady or result, result.steady or result.throughput
    return {
        "jct_s": result.jct_s,
        "requests_per_s": rates.requests_per_s,
        "output_tokens_per_s": rates.output_tokens_per_s,
        "ttft_mean_s": latency.ttft_s.mean,
        "ttft_p99_s": latency.ttft_s.p99,
        "tpot_mean_s": latency.tpot_s.mean,
        "tpot_p99_s": latency.tpot_s.p99,
        "slo_attainment": result.slo.attainment,
        **{f"{path}_share": share for path, share in result.path_split().items()},
        "rejected": result.requests.rejected,
        "retries": result.requests.retries,
        "failed": result.requests.failed,
    }


def gather(runs: Iterable[Json]) -> list[Json]:
    """A row for each combination, from runs with `settings` and an `outcome`, which may be null yet."""
    groups = defaultdict[str, list[Json]](list)
    for run in runs:
        groups[repr(run["settings"])].append(run)
    return [
        _row(group[0]["settings"], [run["outcome"] for run in group if run["outcome"]])
        for group in groups.values()
    ]


def _row(settings: Json, outcomes: list[Json]) -> Json:
    done = [each for each in outcomes if each["result"]]
    names = done[0]["figures"] if done else ()
    return {
        "settings": settings,
        "seeds": len(done),
        "figures": {name: _interval([each["figures"][name] for each in done]) for name in names},
        "bottleneck": done[0]["result"]["bottleneck"] if done else None,
        "refused": next((each["refused"] for each in outcomes if each["refused"]), None),
    }


def _interval(values: list[float | None]) -> Json | None:
    """The mean, with Student's 95% interval. It shows how seeds differ, not the twin's own error."""
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None
    if len(known) == 1:
        return {"mean": known[0], "low": None, "high": None}
    from scipy.special import stdtrit

    mean, half = fmean(known), float(stdtrit(len(known) - 1, 0.975)) * stdev(known) / len(known) ** 0.5
    return {"mean": mean, "low": mean - half, "high": mean + half}
