"""The result of a simulation of any kind. The command line and the server both build it here.

Its JSON form is public. Scenarios and inputs stay plain JSON, exactly as they were run, so that a result
still opens after a later version has changed what a scenario may hold.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from twin.analysis.advice.options import Advice
from twin.analysis.cache_curve.result import CacheCurve
from twin.analysis.capacity import Capacity
from twin.analysis.metrics import SHARES, Metric, MetricValues, meets_slo
from twin.analysis.planner.recommendation import Recommendation
from twin.analysis.uncertainty import KnownError, known_error_of, range_around, sampling_error
from twin.analysis.whatif import RunOutcome
from twin.schema import Spec
from twin.simulator.results.result import Result
from twin.specs.fault import Fault
from twin.specs.study import BASELINE_SETTINGS

SimulationKind = Literal["study", "plan", "advice", "cache"]
"""A study is a what-if."""
RunState = Literal["queued", "running", "done", "failed", "cancelled"]
Settings = dict[str, Any]
"""Each dotted key that a what-if varies maps to its value at one point."""


class PointRun(Spec):
    """One run of a what-if: one combination of the varied values, with one seed."""

    settings: Settings
    seed: int
    state: RunState
    attempts: int | None = Field(
        None,
        exclude_if=lambda attempts: attempts is None,
        description="How many times a server's workers have started the run",
    )
    scenario: dict[str, Any] = Field(description="The scenario in full, as it was run")
    outcome: RunOutcome | None

    @property
    def result(self) -> Result | None:
        return self.outcome.result if self.outcome else None

    @property
    def capacity(self) -> Capacity | None:
        return self.outcome.capacity if self.outcome else None

    @property
    def is_too_short_for_capacity(self) -> bool:
        """The search stopped because answers lagged, although nothing was full at the load that it found."""
        heavier = self.capacity.next_heavier if self.capacity else None
        if not (heavier and heavier.falls_behind and self.result):
            return False
        slo = self.result.slo
        is_quick = (heavier.ttft_s or 0) <= slo.ttft_s and (heavier.tpot_s or 0) <= slo.tpot_s
        return is_quick and self.result.bottleneck_resource is None

    @property
    def capacity_is_a_lower_bound(self) -> bool:
        return self.is_too_short_for_capacity or (self.capacity is not None and not self.capacity.bounded)

    @property
    def workload_parts(self) -> list[dict[str, Any]]:
        """These are the workload's classes or, if it has none, the workload itself."""
        workload = self.scenario.get("workload", {})
        return workload.get("classes") or [workload]

    @property
    def faults(self) -> list[Fault]:
        """The scenario's faults were valid when it ran, so they are not validated again."""
        return [Fault.model_construct(**fault) for fault in self.scenario.get("faults", [])]


class MeanInterval(Spec):
    """A metric's mean over seeds. With more than one seed, it has an interval and may have a range.

    From `low` to `high` is Student's 95% interval, which shows only how the seeds differ. The range also
    includes the twin's known error, so only the metrics for which that has been measured have one.
    """

    mean: float
    low: float | None = None
    high: float | None = None
    range_low: float | None = Field(None, exclude_if=lambda bound: bound is None)
    range_high: float | None = Field(None, exclude_if=lambda bound: bound is None)

    @property
    def half_width(self) -> float | None:
        return None if self.high is None else self.high - self.mean


Figures = dict[Metric, MeanInterval | None]


class ResultRow(Spec):
    """One combination of the varied values, summarised over the seeds that gave a result."""

    settings: Settings
    seeds: int
    figures: Figures
    classes: dict[str, Figures] = Field(
        {},
        exclude_if=lambda classes: not classes,
        description="The figures of each workload class, by name, if the workload has classes",
    )
    bottleneck: str | None
    refused: str | None
    after_warm_up: bool = Field(
        False,
        exclude_if=lambda after_warm_up: not after_warm_up,
        description="The rates and latencies leave out a warm-up. Otherwise they cover the whole run.",
    )

    @property
    def is_baseline(self) -> bool:
        return self.settings == BASELINE_SETTINGS

    def interval(self, metric: Metric, class_name: str | None = None) -> MeanInterval | None:
        """Return a figure of the whole workload, or of one class. A class that the point lacks has none."""
        figures = self.figures if class_name is None else self.classes.get(class_name, {})
        return figures.get(metric)

    def mean(self, metric: Metric, class_name: str | None = None) -> float | None:
        interval = self.interval(metric, class_name)
        return interval.mean if interval else None


class Choice(NamedTuple):
    """A choice is a row of a plan or of the advice, which can be tried as a what-if, or deployed."""

    label: str
    scenario: dict[str, Any]
    is_recommended: bool


class ResultHeader(Spec):
    """Every kind of result has these fields."""

    name: str
    basis: Literal["simulated"] = "simulated"
    state: RunState
    version: str = Field(description="The version of Twinpath that ran it")
    input: dict[str, Any] = Field(description="The scenario in full, and what was asked about it")
    assumptions: list[str] = Field(description="What was assumed in turning a live cluster into the scenario")
    errors: list[str] = Field(description="Why any runs failed")

    @property
    def choices(self) -> list[Choice]:
        """The choices are in the order of the rows of the result's table."""
        return []


class WhatIfResult(ResultHeader):
    kind: Literal["study"] = "study"
    rows: list[ResultRow]
    runs: list[PointRun]

    @property
    def has_figures(self) -> bool:
        return any(row.figures for row in self.rows)

    @property
    def class_names(self) -> list[str]:
        """These are the workload classes that any point has."""
        return list(dict.fromkeys(name for row in self.rows for name in row.classes))

    def first_runs(self) -> list[PointRun]:
        """Return a run for each row: that of its first seed which gave a result, or else of its first."""
        seeds = _by_point(self.runs)
        return [next((run for run in runs if run.result), runs[0]) for runs in seeds]

    def share_within_slo(self, row: ResultRow) -> float:
        """Return the share of the row's seeds that met the SLO. The first release stored no such figure."""
        stored = row.mean(Metric.SLO_MET)
        if stored is not None:
            return stored
        results = [run.result for run in self.runs if run.settings == row.settings and run.result]
        return fmean([meets_slo(result, result.steady) for result in results] or [0])

    def with_older_rows_labelled(self) -> Self:
        """Return the result with `after_warm_up` set in the rows whose runs are too old to say it."""
        rows = []
        for row, run in zip(self.rows, self.first_runs(), strict=True):
            outcome = run.outcome
            if outcome and outcome.after_warm_up is None and outcome.leaves_out_a_warm_up:
                rows.append(row.model_copy(update={"after_warm_up": True}))
            else:
                rows.append(row)
        return self.model_copy(update={"rows": rows})


class OneAnswer(ResultHeader):
    """A plan, the advice and a cache curve each have one answer, in place of a what-if's rows."""

    rows: list[ResultRow] = Field([], description="Only a what-if has any")
    runs: list[PointRun] = Field([], description="Only a what-if has any")


class PlanResult(OneAnswer):
    kind: Literal["plan"] = "plan"
    answer: Recommendation | None = Field(description="It is null if the plan failed or was cancelled")

    @property
    def has_figures(self) -> bool:
        return self.answer is not None

    @property
    def choices(self) -> list[Choice]:
        if self.answer is None:
            return []
        rows = zip(self.answer.labels, self.answer.shortlist, strict=True)
        return [Choice(label, row.scenario, row == self.answer.best) for label, row in rows]


class AdviceResult(Advice, OneAnswer):
    kind: Literal["advice"] = "advice"

    @property
    def has_figures(self) -> bool:
        return bool(self.options)

    @property
    def choices(self) -> list[Choice]:
        rows = zip(self.labels, self.options, strict=True)
        return [Choice(label, option.scenario, option.name == self.recommended) for label, option in rows]


class CacheResult(OneAnswer):
    kind: Literal["cache"] = "cache"
    answer: CacheCurve | None = Field(description="It is null if the run failed or was cancelled")

    @property
    def has_figures(self) -> bool:
        return self.answer is not None


SimulationResult = WhatIfResult | PlanResult | AdviceResult | CacheResult


def whatif_result(header: ResultHeader, runs: list[PointRun]) -> WhatIfResult:
    """Return the result of these runs, with a row for each combination of the varied values.

    If one run's figures must cover the whole of it, so do those of the runs that it is compared with.
    """
    whole_runs = any(run.outcome.after_warm_up is False for run in runs if run.outcome)
    rows = [_row(seeds, whole_runs) for seeds in _by_point(runs)]
    return WhatIfResult(**dict(header), rows=rows, runs=runs)


def _by_point(runs: list[PointRun]) -> list[list[PointRun]]:
    # A setting may be a list or a mapping, which cannot be a key.
    seeds_of_point = defaultdict[str, list[PointRun]](list)
    for run in runs:
        seeds_of_point[repr(run.settings)].append(run)
    return list(seeds_of_point.values())


def _row(runs: list[PointRun], whole_runs: bool) -> ResultRow:
    outcomes = [run.outcome for run in runs if run.outcome]
    if whole_runs:
        outcomes = [outcome.over_whole_run() for outcome in outcomes]
    results = [outcome.result for outcome in outcomes if outcome.result]
    refusals = [outcome.refused for outcome in outcomes if outcome.refused]

    seeds_of_class = defaultdict[str, list[MetricValues]](list)
    for outcome in outcomes:
        for name, figures in outcome.classes.items():
            seeds_of_class[name].append(figures)

    error = known_error_of(results[0]) if results else None
    return ResultRow(
        settings=runs[0].settings,
        seeds=len(results),
        figures=_over_seeds([outcome.figures for outcome in outcomes], error),
        classes={name: _over_seeds(seeds, error) for name, seeds in seeds_of_class.items()},
        bottleneck=results[0].bottleneck if results else None,
        refused=refusals[0] if refusals else None,
        after_warm_up=any(outcome.after_warm_up and outcome.leaves_out_a_warm_up for outcome in outcomes),
    )


def _over_seeds(seeds: list[MetricValues], error: KnownError | None) -> Figures:
    ran = [figures for figures in seeds if figures]
    metrics = dict.fromkeys(metric for figures in ran for metric in figures)
    return {metric: _mean_interval(metric, [each.get(metric) for each in ran], error) for metric in metrics}


def _mean_interval(
    metric: Metric, values: Sequence[float | None], error: KnownError | None
) -> MeanInterval | None:
    """Return the mean of the seeds' values with its interval, or None if any of them is unknown."""
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None
    if len(known) == 1:
        return MeanInterval(mean=known[0])

    mean = fmean(known)
    half_width = sampling_error(known)
    high = min(1, mean + half_width) if metric in SHARES else mean + half_width
    interval = MeanInterval(mean=mean, low=max(0, mean - half_width), high=high)
    relative_error = error.of(metric) if error else None
    if relative_error is None:
        return interval
    joined = range_around(mean, relative_error, half_width)
    return interval.model_copy(update={"range_low": joined.low, "range_high": joined.high})
