"""The sentences that go under a what-if's tables."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from twin.analysis.capacity import Capacity
from twin.analysis.load_scale import LoadKey
from twin.analysis.metrics import Metric
from twin.analysis.simulation_result import PointRun, ResultRow, WhatIfResult
from twin.analysis.uncertainty import known_error_of
from twin.reporting.overlap import overlap_notes
from twin.reporting.remarks import merged_remarks, merged_warnings
from twin.reporting.result_notes import HEADROOM_NOTE, RETENTION_NOTE, slo_note
from twin.reporting.whatif_tables import backlog_grows, row_labels
from twin.simulator.results.result import ClassResult, Result, SloOutcome, Steady
from twin.units import per_second, seconds

BACKLOG_EXPLAINED = (
    "mean TTFT rises steeply from the third quarter of the arrivals to the last. That misses the SLO even "
    "with latencies within their limits, since a longer run may pass them. If it is only a burst, "
    "other seeds will not show it."
)
UNCERTAIN_SHARE = 0.15
"""A mean is flagged if its standard error is over this share of it, and of the SLO's limit too."""
KV_PATHS = (
    Metric.PREFILL_READ_SHARE,
    Metric.DECODE_READ_SHARE,
    Metric.COLOCATED_READ_SHARE,
    Metric.RETAINED_SHARE,
)
MAX_SEPARATE_LIMITS = 4
SUSTAINED_SHARE = 0.8
"""Agents are still gathering if they send less than this share of the requests that their arrivals bring."""


class _Point(NamedTuple):
    label: str
    row: ResultRow
    run: PointRun


def whatif_notes(whatif: WhatIfResult) -> list[str]:
    notes = _failures(whatif) + _overlap_notes(whatif) + _uncertainty_notes(whatif) + _backlog_notes(whatif)
    notes += _limit_notes(whatif)
    notes += _capacity_notes(whatif)
    notes += _remarks(whatif, lambda _, result: result.warnings, merged_warnings)
    notes += _range_notes(whatif)
    notes += _kv_notes(whatif.rows)
    if any(row.mean(Metric.LOAD_RATIO) for row in whatif.rows):
        notes.append(HEADROOM_NOTE)
    slo_notes = {slo_note(run.result) for run in whatif.runs if run.result}
    if len(slo_notes) == 1:  # If the SLO is varied, the points' labels give it.
        notes += slo_notes
    if any(row.after_warm_up for row in whatif.rows):
        notes.append(
            'Where the table says "after warm-up", the rates, the latencies and the verdict on the SLO leave '
            "out the first half of the load and the wind-down. Every other figure covers the whole run."
        )
        notes += _remarks(whatif, _describe_windows)
    elif any(run.result and run.result.steady for run in whatif.runs):
        notes.append("Every figure covers the whole run, with its start and its wind-down.")
    jcts_s = [row.mean(Metric.JCT) for row in whatif.rows if row.figures]
    if any(jcts_s) and None in jcts_s:
        notes.append("A point that runs for a set duration_s has no job completion time.")
    return list(dict.fromkeys(notes))


def whatif_defaults(whatif: WhatIfResult) -> list[str]:
    """Return the defaults that the points' results rest on."""
    return _remarks(whatif, lambda _, result: result.assumptions)


def _remarks(
    whatif: WhatIfResult,
    remarks_of: Callable[[_Point, Result], Iterable[str]],
    merged: Callable[[list[str], list[list[str]]], list[str]] = merged_remarks,
) -> list[str]:
    """Return the remarks on each point's first result, each of them once."""
    labels = []
    remarks = []
    for point in _points(whatif):
        if point.run.result:
            labels.append(point.label)
            remarks.append(list(remarks_of(point, point.run.result)))
    return merged(labels, remarks)


def _points(whatif: WhatIfResult) -> list[_Point]:
    return list(map(_Point, row_labels(whatif), whatif.rows, whatif.first_runs()))


def _failures(whatif: WhatIfResult) -> list[str]:
    """Say why runs failed, and why points cannot run. A server lists a refusal among the errors too."""
    refusals = [[f"It cannot run, because {row.refused}."] if row.refused else [] for row in whatif.rows]
    errors = [error for error in whatif.errors if all(error != row.refused for row in whatif.rows)]
    return errors + merged_remarks(row_labels(whatif), refusals)


def _limit_notes(whatif: WhatIfResult) -> list[str]:
    """Say what limits each point. In a large sweep, the points with the same limit share one note."""
    merged = merged_remarks if len(whatif.rows) <= MAX_SEPARATE_LIMITS else merged_warnings
    return _remarks(whatif, lambda _, result: [result.bottleneck], merged)


def _range_notes(whatif: WhatIfResult) -> list[str]:
    notes = _remarks(whatif, lambda _, result: [known_error_of(result).describe()])
    if any(row.seeds > 1 for row in whatif.rows):
        notes.insert(
            0,
            "A range joins the 95% confidence interval over the seeds with the twin's known error. That "
            "error moves all points much the same way, so points can differ although their ranges overlap. "
            "Seeds after the first resample a trace's trajectories.",
        )
    return notes


def _overlap_notes(whatif: WhatIfResult) -> list[str]:
    """Return the notes on classes that do not run together. A capacity search makes them overlap itself."""

    def notes_of(point: _Point, result: Result) -> Iterable[str]:
        return [] if point.run.capacity else overlap_notes(result, point.row.after_warm_up)

    return _remarks(whatif, notes_of)


def _steady_parts(result: Result) -> Iterator[tuple[str, Steady, SloOutcome]]:
    """Yield each class, or else the whole run, that has a warm-up. The text is as in ` of people`."""
    parts: dict[str, Result | ClassResult] = {f" of {name}": each for name, each in result.classes.items()}
    for whose, part in (parts or {"": result}).items():
        if part.steady:
            yield whose, part.steady, part.slo


def _describe_windows(point: _Point, result: Result) -> Iterator[str]:
    for whose, steady, _ in _steady_parts(result):
        if steady.window and point.row.after_warm_up and not point.run.capacity:
            yield (
                f"The rates and latencies{whose} are measured from {seconds(steady.window.from_s)} to "
                f"{seconds(steady.window.to_s)}, the second half of the time in which agents start."
            )


def _uncertainty_notes(whatif: WhatIfResult) -> list[str]:
    """Warn of each mean TTFT that rests on a few slow requests, unless seeds already give its interval."""
    if any(row.seeds > 1 for row in whatif.rows):
        return []
    return _remarks(whatif, _describe_uncertainty, merged_warnings)


def _describe_uncertainty(point: _Point, result: Result) -> Iterator[str]:
    if not point.row.after_warm_up:
        return
    for whose, steady, slo in _steady_parts(result):
        error_s = steady.ttft_standard_error_s
        if error_s and error_s > UNCERTAIN_SHARE * max(steady.ttft_s.mean or 0, slo.ttft_s):
            yield (
                f"The mean TTFT{whose} rests on a few slow requests among the {steady.requests:,} that were "
                f"measured, so it is uncertain by {seconds(2 * error_s)} or more. Use several seeds or a "
                "longer workload before you compare it."
            )


def _backlog_notes(whatif: WhatIfResult) -> list[str]:
    """Explain each miss of the SLO that the latencies in the table may not, in whichever seed it came."""
    label_of = {repr(point.row.settings): point.label for point in _points(whatif)}
    remarks_of: dict[str, list[str]] = {}
    for run in whatif.runs:
        if not run.result:
            continue
        remarks = remarks_of.setdefault(label_of[repr(run.settings)], [])
        names: list[str | None] = [*run.result.classes] or [None]
        for name in names:
            if backlog_grows(run, name):
                backlog = f"The backlog of {name}" if name else "The backlog"
                remarks.append(f"{backlog} grows: {BACKLOG_EXPLAINED}")
    notes = merged_remarks(list(remarks_of), list(remarks_of.values()))
    return notes + _remarks(whatif, _describe_falling_behind, merged_warnings)


def _describe_falling_behind(point: _Point, result: Result) -> Iterator[str]:
    for whose, steady, _ in _steady_parts(result):
        if steady.falls_behind and not steady.backlog_growing:
            yield (
                f"In the second half of the arrivals{whose}, {per_second(steady.offered_requests_per_s)} "
                f"requests a second are sent and {per_second(steady.requests_per_s)} are answered, so this "
                "run does not show that the load can be sustained. Try a longer one, or a capacity search."
            )


def _capacity_notes(whatif: WhatIfResult) -> list[str]:
    def notes_of(point: _Point, result: Result) -> Iterator[str]:
        if point.run.capacity:
            yield from _describe_search(point.run.capacity)
            yield from _describe_gathering_agents(point.run.capacity, result)
            yield from _describe_unjudged_faults(point.run, result)

    return _remarks(whatif, notes_of, merged_warnings)


def _describe_search(capacity: Capacity) -> Iterator[str]:
    if capacity.best is None:
        yield "No load meets the SLO, so the figures are those of the lightest load that was tried."
        return
    if capacity.key is LoadKey.CLASSES:
        varied = "multiplied every class's agents, rate or trace speed by the same number"
    else:
        varied = f"varied {capacity.key}"
    yield f"The capacity search {varied}. The other figures are at the load that it found."
    if not capacity.bounded:
        yield "Even the heaviest load that was tried meets the SLO, so the capacity is a lower bound."
    heavier = capacity.next_heavier
    if heavier and heavier.classes:
        names = [name for name, each in heavier.classes.items() if not each.within_slo]
        if names:
            yield f"With more load, the SLO is first missed by {' and '.join(names)}."
    if heavier and heavier.falls_behind:
        yield (
            "With more load, requests are answered more slowly than they are sent. A short workload does "
            "that sooner, since it ends before the cluster has filled. To play a trace for longer, set "
            "workload.requests_per_s and workload.duration_s."
        )


def _describe_gathering_agents(capacity: Capacity, result: Result) -> Iterator[str]:
    """An agent waits for each answer, so too many new agents show as a crowd and not as a backlog."""
    by_arrivals = capacity.key in (LoadKey.ARRIVAL_RATE, LoadKey.TRACE_SPEED)
    if not (by_arrivals and capacity.best and result.steady and result.steady.window):
        return
    brought_per_s = result.requests.submitted / result.steady.window.to_s
    if capacity.best.requests_per_s < SUSTAINED_SHARE * brought_per_s:
        yield (
            f"Agents that kept arriving at that load would come to send {per_second(brought_per_s)} requests "
            f"a second, but these were still gathering and sent {per_second(capacity.best.requests_per_s)}. "
            "Rely on the capacity in requests a second. For a steady state, set workload.requests_per_s "
            "and workload.duration_s."
        )


def _describe_unjudged_faults(run: PointRun, result: Result) -> Iterator[str]:
    window = result.steady.window if result.steady else None
    for fault in run.faults:
        if window and fault.is_an_event and fault.at_s < window.from_s:
            yield (
                f"The fault '{fault}' begins in the warm-up, which a capacity search does not judge. "
                "To find the capacity while it lasts, give it no at_s and no for_s."
            )


def _kv_notes(rows: list[ResultRow]) -> Iterator[str]:
    if any(row.mean(path) for row in rows for path in KV_PATHS):
        yield "The KV figures are shares of the cached KV that was loaded from storage or from decode."
    if any(row.mean(Metric.RETAINED_SHARE) for row in rows):
        yield RETENTION_NOTE
