"""A what-if's answer, in the one or two sentences with which its result opens."""

from collections import Counter
from math import ceil
from typing import NamedTuple

from twin.analysis.load_scale import LoadKey
from twin.analysis.metrics import Metric
from twin.analysis.simulation_result import PointRun, ResultRow, WhatIfResult
from twin.reporting.metric_formats import load_with_unit
from twin.reporting.whatif_tables import backlog_grows, row_labels, varied_keys
from twin.simulator.results.result import SloOutcome
from twin.specs.study import LOAD_KEY
from twin.units import counted, listed, per_second, seconds

SAME_SHARE = 0.03
"""Figures that differ by less than this share count as the same. The capacity search is no finer."""
MAX_NAMED_POINTS = 3


class _Measure(NamedTuple):
    metric: Metric
    name: str
    is_rate: bool
    """A rate is the better the higher it is. Any other measure is a time."""

    def text(self, value: float) -> str:
        return f"{per_second(value)} requests a second" if self.is_rate else seconds(value)

    def short_text(self, value: float) -> str:
        """Format a figure for a sentence in which another one already has a rate's unit."""
        return per_second(value) if self.is_rate else seconds(value)


CAPACITY = _Measure(Metric.CAPACITY_REQUESTS_PER_S, "capacity", is_rate=True)
JCT = _Measure(Metric.JCT, "job completion time", is_rate=False)
THROUGHPUT = _Measure(Metric.REQUESTS_PER_S, "throughput", is_rate=True)
TTFT_MEAN = _Measure(Metric.TTFT_MEAN, "mean TTFT", is_rate=False)
TTFT_P99 = _Measure(Metric.TTFT_P99, "p99 TTFT", is_rate=False)
TPOT_MEAN = _Measure(Metric.TPOT_MEAN, "mean TPOT", is_rate=False)
TPOT_P99 = _Measure(Metric.TPOT_P99, "p99 TPOT", is_rate=False)
JUDGED_BY = {"mean": (TTFT_MEAN, TPOT_MEAN), "p99": (TTFT_P99, TPOT_P99)}


class _Point(NamedTuple):
    label: str
    row: ResultRow
    run: PointRun
    share_within_slo: float

    @property
    def meets_slo(self) -> bool:
        if self.run.capacity:
            return self.row.mean(Metric.CAPACITY_LOAD) is not None
        return self.share_within_slo == 1

    def value(self, measure: _Measure) -> float:
        return self.row.mean(measure.metric) or 0


def whatif_verdict(whatif: WhatIfResult) -> str:
    sentences = [
        _describe_end(whatif),
        _answer(whatif),
        _describe_unserved(whatif),
        _describe_late_fault(whatif),
        _describe_short_workload(whatif),
    ]
    return " ".join(filter(None, sentences))


def headline_metric(whatif: WhatIfResult) -> Metric:
    """Return capacity if every point was searched, else JCT if it can be compared, else the request rate."""
    return _headline(_points_with_figures(whatif)).metric


def _describe_end(whatif: WhatIfResult) -> str | None:
    states = Counter(run.state for run in whatif.runs)
    runs = len(whatif.runs)
    if whatif.state == "cancelled":
        return f"This what-if was cancelled when {states['done']} of its {runs} runs had finished."
    if states["failed"] and whatif.has_figures:
        return f"{states['failed']} of the {runs} runs failed."
    return None


def _describe_unserved(whatif: WhatIfResult) -> str | None:
    """The latencies are those of the requests that were answered, so they say nothing of the others."""
    unserved = {
        point.label: (point.row.mean(Metric.FAILED) or 0) + (point.row.mean(Metric.REJECTED) or 0)
        for point in _points_with_figures(whatif)
    }
    worst = max(unserved, key=unserved.__getitem__, default=None)
    if worst is None or not unserved[worst]:
        return None
    where = f" ({worst})" if len(unserved) > 1 else ""
    return f"{counted(ceil(unserved[worst]), 'request')} got no answer{where}, which the latencies leave out."


def _describe_late_fault(whatif: WhatIfResult) -> str | None:
    for run in whatif.first_runs():
        if run.result is None or run.capacity:
            continue
        # Agents that arrive at a rate go on working after the last has come, so only a duration ends a load.
        end_s = run.result.use.times_s[-1]
        load_ends_s = max(part.get("duration_s") or end_s for part in run.workload_parts)
        for fault in run.faults:
            if fault.at_s and fault.at_s >= load_ends_s:
                return f"The fault '{fault}' comes after the load has ended, so this result does not show it."
    return None


def _describe_short_workload(whatif: WhatIfResult) -> str | None:
    if any(run.is_too_short_for_capacity for run in whatif.first_runs()):
        return "The workload is too short to show whether more would fit."
    return None


def _answer(whatif: WhatIfResult) -> str | None:
    points = _points_with_figures(whatif)
    asked = [point for point in points if not point.row.is_baseline]
    baseline = next((point for point in points if point.row.is_baseline), None)
    if not asked:
        return _describe_no_figures(whatif)
    if len({point.run.capacity is None for point in points}) > 1:
        return _describe_searches_beside_runs(points)
    if len(points) == 1:
        is_one_of_several = len(whatif.rows) > 1
        opening = f"Only {points[0].label} has figures. " if is_one_of_several else ""
        return opening + _describe_alone(points[0])
    if baseline and len(whatif.rows) == 2:
        return _describe_change(baseline, asked[0])
    keys = varied_keys(whatif.rows)
    if keys == [LOAD_KEY]:
        return _describe_loads(whatif, asked)
    if keys and all(key.startswith("slo.") for key in keys) and not asked[0].run.capacity:
        return _count_within_slo(whatif, asked)  # The runs differ only in how they are judged.
    return f"{_describe_best(asked, baseline)} {_count_within_slo(whatif, asked)}"


def _points_with_figures(whatif: WhatIfResult) -> list[_Point]:
    shares_within_slo = map(whatif.share_within_slo, whatif.rows)
    points = map(_Point, row_labels(whatif), whatif.rows, whatif.first_runs(), shares_within_slo)
    return [point for point in points if point.row.figures]


def _describe_no_figures(whatif: WhatIfResult) -> str | None:
    asked = [row for row in whatif.rows if not row.is_baseline]
    reasons = [row.refused for row in asked if row.refused] + whatif.errors
    if not reasons:
        return None
    subject = "This cannot run" if len(asked) == 1 else "None of the points can run"
    return f"{subject}: {reasons[0].removesuffix('.')}."


def _describe_alone(point: _Point) -> str:
    if point.run.capacity:
        return _describe_capacity(point)
    measure = _headline([point])
    opening = "The job takes" if measure is JCT else "The cluster serves"
    return f"{opening} {measure.text(point.value(measure))}, and {_slo_clause(point)}."


def _describe_capacity(point: _Point) -> str:
    capacity = point.run.capacity
    load = point.row.mean(Metric.CAPACITY_LOAD)
    assert capacity
    if capacity.best is None:
        return f"No load meets the SLO: even at the lightest, {_why_missed(point)}."
    if load is None:
        return "Only some of the seeds found a load that meets the SLO."
    rate = CAPACITY.text(point.value(CAPACITY))
    bound = "at least" if point.run.capacity_is_a_lower_bound else "up to"
    at_load = "" if capacity.key is LoadKey.REQUEST_RATE else f", at {load_with_unit(load, capacity.key)}"
    return f"The cluster serves {bound} {rate} within the SLO{at_load}."


def _describe_searches_beside_runs(points: list[_Point]) -> str:
    searches = [point for point in points if point.run.capacity]
    ordinary = [point for point in points if not point.run.capacity]
    best = max(searches, key=lambda point: point.value(CAPACITY))
    found = "No search found a load that meets the SLO."
    if best.meets_slo:
        found = f"The highest capacity is {CAPACITY.text(best.value(CAPACITY))}, for {best.label}."
    met = sum(point.meets_slo for point in ordinary)
    return f"{found} Of the runs at a set load, {met} of {len(ordinary)} met the SLO."


def _describe_change(baseline: _Point, point: _Point) -> str:
    if point.run.capacity and not point.meets_slo:
        return _describe_capacity(point)
    if point.run.capacity and not baseline.meets_slo:
        return f"{_describe_capacity(point)} In the baseline, no load meets it."
    headline = _headline([baseline, point])
    measures = [headline]
    if not point.run.capacity:
        latencies = (TTFT_MEAN, TTFT_P99, TPOT_MEAN)
        measures.append(max(latencies, key=lambda each: _ratio_between(baseline, point, each)))
    changes = [_change(baseline, point, each) for each in measures if _differ(baseline, point, each)]
    if changes:
        sentence = f"Against the baseline, {' and '.join(changes)}."
    else:
        span = _span([baseline, point], headline)
        sentence = f"The change makes no clear difference: {headline.name} is {span}."
    if point.run.capacity:
        return sentence
    adverb = "still " if point.meets_slo == baseline.meets_slo else "now "
    clause = _slo_clause(point, adverb)
    return f"{sentence} {clause[0].upper()}{clause[1:]}."


def _change(before: _Point, after: _Point, measure: _Measure) -> str:
    old = before.value(measure)
    verb = "rises" if after.value(measure) > old else "falls"
    return f"{measure.name} {verb} from {measure.short_text(old)} to {_figure(after, measure)}"


def _describe_best(points: list[_Point], baseline: _Point | None) -> str:
    """Rank the points that meet the SLO, if any does, by the first measure on which the points differ."""
    candidates = [point for point in points if point.meets_slo] or points
    compared = [*points, baseline] if baseline else points
    headline = _headline(compared)
    if headline is CAPACITY and not candidates[0].meets_slo:
        return "No point has a capacity."
    measures = [headline] if headline is CAPACITY else [headline, TTFT_MEAN, TPOT_MEAN]
    measure = next((each for each in measures if any(_differ(compared[0], p, each) for p in compared)), None)
    if measure is None:
        return f"No point is clearly best: {headline.name} is {_span(compared, headline)}."

    sign = -1 if measure.is_rate else 1
    best = min(candidates, key=lambda point: sign * point.value(measure))
    tied = [point.label for point in candidates if not _differ(best, point, measure)]
    winners = f"{_named(tied)} {'is best' if len(tied) == 1 else 'do equally well'}"
    if len(candidates) < len(points) and headline is not CAPACITY:
        winners = f"Within the SLO, {winners}"
    sentence = f"{winners}, with a {measure.name} of {_figure(best, measure)}"
    others = [point for point in candidates if point.label not in tied]
    other = baseline or min(others, key=lambda point: sign * point.value(measure), default=None)
    if other is None or not other.value(measure):
        return f"{sentence}."
    other_value = measure.short_text(other.value(measure))
    return f"{sentence}, against {other_value} for {'the baseline' if baseline else _named([other.label])}."


def _describe_loads(whatif: WhatIfResult, points: list[_Point]) -> str:
    """No load is better than another, so name the highest that meets the SLO."""
    within_slo = [point for point in points if point.meets_slo]
    count = _count_within_slo(whatif, points)
    if not within_slo:
        return count
    highest = max(within_slo, key=lambda point: float(point.row.settings[LOAD_KEY]))
    return f"The highest load within the SLO is {highest.label}, at {_figure(highest, THROUGHPUT)}. {count}"


def _count_within_slo(whatif: WhatIfResult, points: list[_Point]) -> str:
    missing = [point.label for point in points if not point.meets_slo]
    at_any_load = " at any load" if points[0].run.capacity else ""
    if len(missing) == len(points):
        sentence = f"None meets the SLO{at_any_load}"
    elif missing:
        sentence = f"The SLO is missed{at_any_load} by {_named(missing)}"
    elif at_any_load:
        sentence = "Every point that ran has a load that meets the SLO"
    else:
        sentence = "Every point that ran meets the SLO"
    refused = sum(bool(row.refused) and not row.figures for row in whatif.rows)
    return f"{sentence}, and {refused} cannot run." if refused else f"{sentence}."


def _named(labels: list[str]) -> str:
    if len(labels) > MAX_NAMED_POINTS:
        return f"{len(labels)} points"
    return listed([f"({label})" if ", " in label else label for label in labels])


def _slo_clause(point: _Point, adverb: str = "") -> str:
    share_met = point.share_within_slo
    if 0 < share_met < 1:
        return f"the SLO is met in only {round(share_met * point.row.seeds)} of {point.row.seeds} seeds"
    if not share_met:
        return f"the SLO is {adverb}missed: {_why_missed(point)}"
    if point.row.classes:
        return f"every class {adverb}meets its SLO"
    if adverb or point.run.result is None:
        return f"the SLO is {adverb}met"
    measures = [each for each in JUDGED_BY[point.run.result.slo.statistic] if point.value(each)]
    return "the SLO is met, with " + " and ".join(
        f"a {each.name} of {_figure(point, each)}" for each in measures
    )


def _why_missed(point: _Point) -> str:
    """Return a clause on the first limit that the run, or one of its classes, passes."""
    result = point.run.result
    assert result
    slos: dict[str | None, SloOutcome] = {name: each.slo for name, each in result.classes.items()}
    for name, slo in (slos or {None: result.slo}).items():
        whose = f" of {name}" if name else ""
        for measure, limit_s in zip(JUDGED_BY[slo.statistic], (slo.ttft_s, slo.tpot_s), strict=True):
            value_s = point.row.mean(measure.metric, name) or 0
            if value_s > limit_s:
                return (
                    f"the {measure.name}{whose} is {seconds(value_s)}, over its limit of {seconds(limit_s)}"
                )
        if backlog_grows(point.run, name):
            return f"the backlog{whose} grows"
    return "not every request is served in time"


def _headline(points: list[_Point]) -> _Measure:
    if all(point.run.capacity for point in points):
        return CAPACITY
    results = [point.run.result for point in points if point.run.result]
    is_one_job = len({result.requests.submitted for result in results}) == 1
    cluster_sets_jct = all(result.jct_set_by == "cluster" for result in results)
    if is_one_job and cluster_sets_jct and all(point.value(JCT) for point in points):
        return JCT
    return THROUGHPUT


def _figure(point: _Point, measure: _Measure) -> str:
    return measure.text(point.value(measure))


def _span(points: list[_Point], measure: _Measure) -> str:
    values = [point.value(measure) for point in points]
    lowest = measure.short_text(min(values))
    highest = measure.text(max(values))
    return highest if lowest == measure.short_text(max(values)) else f"from {lowest} to {highest}"


def _ratio_between(one: _Point, other: _Point, measure: _Measure) -> float:
    smaller, larger = sorted([one.value(measure), other.value(measure)])
    return larger / smaller if smaller else 1


def _differ(one: _Point, other: _Point, measure: _Measure) -> bool:
    """Return whether two points differ by more than their seeds do.

    The twin's own error is left out, since it moves both points the same way for the most part.
    """
    intervals = [point.row.interval(measure.metric) for point in (one, other)]
    noise = max((each.half_width or 0 for each in intervals if each), default=0)
    values = [one.value(measure), other.value(measure)]
    return max(values) - min(values) > max(noise, SAME_SHARE * min(values))
