"""The capacity search finds, by simulation, the highest load that meets the SLO."""

from collections.abc import Callable, Sequence
from math import log
from typing import NamedTuple

from pydantic import Field

from twin.analysis.load_scale import LoadKey, LoadScale, load_scale
from twin.analysis.progress import Progress, ignore_progress
from twin.analysis.refusals import require_a_request_served
from twin.schema import Spec
from twin.simulator.results.result import ClassResult, Result
from twin.simulator.run import simulate
from twin.specs.scenario import Scenario

MAX_RUNS = 16
TOLERANCE = 1.03
"""The search ends once a load that misses the SLO is within this ratio of one that meets it."""
MIN_STEP_RATIO = 1.1
"""The first step changes the load by at least this ratio. Later steps are larger."""
MIN_BRACKET_SHARE = 0.25
"""A new load stays this far from both ends of the bracket, so that the bracket always shrinks."""
PROGRESS_PER_RUN = 0.25
"""The number of runs is not known beforehand, so each counts for this share of the progress that is left."""


class Latencies(Spec):
    """TTFT and TPOT are the SLO's statistic, the mean or p99."""

    ttft_s: float | None
    tpot_s: float | None
    within_slo: bool
    """The latencies are within their limits, no backlog grows, and requests are answered as fast as sent."""
    falls_behind: bool = Field(False, exclude_if=lambda falls_behind: not falls_behind)


class LoadPoint(Latencies):
    """The figures of one run of the search. With classes, it is within the SLO if each is within its own."""

    load: float
    requests_per_s: float
    offered_requests_per_s: float | None = Field(None, exclude_if=lambda rate: rate is None)
    output_tokens_per_s: float
    classes: dict[str, Latencies] = Field({}, exclude_if=lambda classes: not classes)


class Capacity(Spec):
    """The outcome of a capacity search."""

    key: LoadKey
    best: LoadPoint | None
    """The best point is None if even the lightest load that was tried misses the SLO."""
    bounded: bool
    """The heaviest load that was tried misses the SLO. Otherwise the best point is only a lower bound."""
    probes: list[LoadPoint]
    """Every load that was tried is here, the lightest first."""

    @property
    def next_heavier(self) -> LoadPoint | None:
        """This is the lightest load that was tried above the best one."""
        return next((point for point in self.probes if self.best and point.load > self.best.load), None)


class CapacityAndRun(NamedTuple):
    """The scenario and the result are those of the best load or, if there is none, of the lightest."""

    capacity: Capacity
    scenario: Scenario
    result: Result


class SearchRun(NamedTuple):
    point: LoadPoint
    scenario: Scenario
    result: Result


def find_capacity(
    scenario: Scenario,
    progress: Progress = ignore_progress,
    lighter_shares: Sequence[float] = (),
) -> CapacityAndRun:
    """Search for the highest load that meets the SLO, then also run these lighter shares of that load."""
    search = CapacitySearch(load_scale(scenario), progress)
    search.find_highest_load()
    search.run_lighter_loads(lighter_shares)
    return search.outcome()


class CapacitySearch:
    """The search steps outwards until two loads bracket the SLO, and then narrows the bracket.

    SciPy's root finders do not suit it: each run is slow and noisy, and a run can miss the SLO by a
    growing backlog while its latency is still within the limit.
    """

    def __init__(self, scale: LoadScale, progress: Callable[[float], None]) -> None:
        self._scale = scale
        self._progress = progress
        self._runs: dict[float, SearchRun] = {}

    def find_highest_load(self) -> None:
        load = self._scale.rounded(self._scale.first_load)
        while len(self._runs) < MAX_RUNS and load not in self._runs:
            self._run(load)
            next_load = self._next_load()
            if next_load is None:
                return
            load = self._scale.rounded(next_load)

    def run_lighter_loads(self, shares: Sequence[float]) -> None:
        highest = max((point.load for point in self._points() if point.within_slo), default=None)
        if highest is None:
            return
        for share in shares:
            load = self._scale.rounded(share * highest)
            if load not in self._runs:
                self._run(load)

    def outcome(self) -> CapacityAndRun:
        points = self._points()
        within_slo = [point for point in points if point.within_slo]
        if self._scale.key is LoadKey.AGENTS:
            # More agents on a saturated cluster only wait longer, so the best load is the fastest.
            best = max(within_slo, key=lambda point: point.requests_per_s, default=None)
        else:
            best = max(within_slo, key=lambda point: point.load, default=None)
        lightest = points[0]
        heaviest = points[-1]
        capacity = Capacity(key=self._scale.key, best=best, bounded=not heaviest.within_slo, probes=points)
        run = self._runs[(best or lightest).load]
        return CapacityAndRun(capacity, run.scenario, run.result)

    def _points(self) -> list[LoadPoint]:
        """Return the points so far, the lightest first."""
        return [self._runs[load].point for load in sorted(self._runs)]

    def _run(self, load: float) -> None:
        scenario = self._scale.scenario_at(load)
        result = simulate(scenario, self._report_progress)
        require_a_request_served(result)
        self._runs[load] = SearchRun(_load_point(load, result), scenario, result)

    def _report_progress(self, share_of_run: float) -> None:
        self._progress(1 - (1 - PROGRESS_PER_RUN) ** (len(self._runs) + share_of_run))

    def _next_load(self) -> float | None:
        """Return the load to try next, or None if the bracket is narrow enough."""
        points = self._points()
        missing = next((point for point in points if not point.within_slo), None)
        if missing is None:
            heaviest = points[-1]
            return heaviest.load * self._step_ratio(heaviest)
        lighter = [point for point in points if point.load < missing.load]
        if not lighter:
            return missing.load / self._step_ratio(missing)
        return self._load_between(lighter[-1], missing)

    def _step_ratio(self, point: LoadPoint) -> float:
        """Return how far to move from this point: further if it is far from the SLO, or after many runs."""
        runs = len(self._runs)
        latency_ratio = _latency_ratio(self._runs[point.load])
        distance_from_slo = max(latency_ratio, 1 / latency_ratio)
        smallest = MIN_STEP_RATIO ** (runs**2)
        largest = 2**runs
        return float(min(largest, max(smallest, distance_from_slo**0.5)))

    def _load_between(self, meeting: LoadPoint, missing: LoadPoint) -> float | None:
        """Interpolate, on logarithmic scales, the load at which latency reaches the SLO."""
        if missing.load <= TOLERANCE * meeting.load:
            return None
        is_no_faster = missing.requests_per_s <= TOLERANCE * meeting.requests_per_s
        if self._scale.key is LoadKey.AGENTS and is_no_faster:
            return None  # The cluster is saturated, so no number of agents in between serves more.
        meeting_ratio = _latency_ratio(self._runs[meeting.load])
        missing_ratio = _latency_ratio(self._runs[missing.load])
        position = log(meeting_ratio) / log(meeting_ratio / missing_ratio)
        position = min(1 - MIN_BRACKET_SHARE, max(MIN_BRACKET_SHARE, position))
        return float(meeting.load * (missing.load / meeting.load) ** position)


def _load_point(load: float, result: Result) -> LoadPoint:
    rates = result.steady or result.throughput
    classes = {name: _latencies(each) for name, each in result.classes.items()}
    overall = _latencies(result)
    if classes:
        verdicts = {
            "within_slo": all(each.within_slo for each in classes.values()),
            "falls_behind": any(each.falls_behind for each in classes.values()),
        }
        overall = overall.model_copy(update=verdicts)
    return LoadPoint(
        **dict(overall),
        load=load,
        requests_per_s=rates.requests_per_s or 0,
        output_tokens_per_s=rates.output_tokens_per_s or 0,
        offered_requests_per_s=result.steady.offered_requests_per_s if result.steady else None,
        classes=classes,
    )


def _latencies(result: Result | ClassResult) -> Latencies:
    """Return the figures after warm-up. A run too short to have a steady state is judged as a whole."""
    latencies = result.steady or result
    meets_slo = result.steady.within_slo if result.steady else result.slo.met
    falls_behind = result.steady is not None and result.steady.falls_behind
    return Latencies(
        ttft_s=getattr(latencies.ttft_s, result.slo.statistic),
        tpot_s=getattr(latencies.tpot_s, result.slo.statistic),
        within_slo=meets_slo and not falls_behind,
        falls_behind=falls_behind,
    )


def _latency_ratio(run: SearchRun) -> float:
    """Return the worse of TTFT and TPOT as a multiple of its limit, in the class where that is highest.

    The ratio is kept below 1 for a point that meets the SLO, above 1 for one that misses it, and away
    from 0, so that the logarithms of two points can be interpolated.
    """
    margin = 0.001
    by_class = list(run.point.classes.values()) or [run.point]
    ratio = max(
        max((latencies.ttft_s or 0) / slo.ttft_s, (latencies.tpot_s or 0) / slo.tpot_s)
        for latencies, slo in zip(by_class, run.scenario.slos, strict=True)
    )
    if run.point.within_slo:
        return min(max(ratio, margin), 1 - margin)
    return max(ratio, 1 + margin)
