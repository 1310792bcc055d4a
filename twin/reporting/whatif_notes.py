"""The sentences that go under a what-if's tables."""

from collections.abc import Callable, Iterator

from twin.analysis.capacity import Capacity
from twin.analysis.load_scale import LoadKey
from twin.analysis.metrics import Metric
from twin.analysis.simulation_result import ResultRow, Settings, WhatIfResult
from twin.reporting.overlap import overlap_notes
from twin.reporting.remarks import merged_remarks
from twin.reporting.result_notes import RETENTION_NOTE, slo_note
from twin.reporting.whatif_tables import backlog_grows, point_label
from twin.simulator.results.result import ClassResult, Result, SloOutcome, Steady
from twin.units import seconds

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


def whatif_notes(whatif: WhatIfResult) -> list[str]:
    notes = _overlap_notes(whatif) + _uncertainty_notes(whatif) + _backlog_notes(whatif)
    for row in whatif.rows:
        if row.bottleneck:
            notes.append(_about(row.settings, row.bottleneck))
        elif row.refused:
            notes.append(_about(row.settings, f"It cannot run, because {row.refused}."))
    if any(row.seeds > 1 for row in whatif.rows):
        notes.append(
            "The figure after ± is the 95% confidence interval over the seeds. "
            "It does not include the twin's own error."
        )
    for run in whatif.runs:
        if run.capacity:
            notes += _capacity_notes(run.settings, run.capacity)
    notes += _kv_notes(whatif.rows)
    results = [run.result for run in whatif.runs if run.result]
    slo_notes = {slo_note(each) for each in results}
    if len(slo_notes) == 1:  # If the SLO is varied, the points' labels give it.
        notes += slo_notes
    if any(each.steady for each in results):
        notes.append(
            "Rates and latencies leave out the warm-up and the tail, in a run or a class that has them. "
            "The share of requests within the SLO covers the whole run."
        )
    if not any(run.capacity for run in whatif.runs):
        notes += _remarks(whatif, _describe_windows)
    jcts_s = [row.mean(Metric.JCT) for row in whatif.rows if row.figures]
    if any(jcts_s) and None in jcts_s:
        notes.append("A point that runs for a set duration_s has no job completion time.")
    notes += _remarks(whatif, lambda result: result.warnings)
    return list(dict.fromkeys(notes))


def whatif_defaults(whatif: WhatIfResult) -> list[str]:
    """Return the defaults that the points' results rest on."""
    return _remarks(whatif, lambda result: result.assumptions)


def _remarks(whatif: WhatIfResult, remarks_of: Callable[[Result], list[str]]) -> list[str]:
    labels = []
    remarks = []
    for run in whatif.first_runs():
        if run.result:
            labels.append(point_label(run.settings))
            remarks.append(remarks_of(run.result))
    return merged_remarks(labels, remarks)


def _overlap_notes(whatif: WhatIfResult) -> list[str]:
    """Return the notes on classes that do not run together. A capacity search makes them overlap itself."""
    labels = []
    remarks = []
    for run in whatif.first_runs():
        if run.result and not run.capacity:
            labels.append(point_label(run.settings))
            remarks.append(list(overlap_notes(run.result, after_warm_up=True)))
    return merged_remarks(labels, remarks)


def _steady_parts(result: Result) -> Iterator[tuple[str, Steady, SloOutcome]]:
    """Yield each class, or else the whole run, that has a warm-up. The text is as in ` of people`."""
    parts: dict[str, Result | ClassResult] = {f" of {name}": each for name, each in result.classes.items()}
    for whose, part in (parts or {"": result}).items():
        if part.steady:
            yield whose, part.steady, part.slo


def _describe_windows(result: Result) -> list[str]:
    return [
        f"The rates and latencies{whose} are measured from {seconds(steady.window.from_s)} to "
        f"{seconds(steady.window.to_s)}, the second half of the time in which agents start."
        for whose, steady, _ in _steady_parts(result)
        if steady.window
    ]


def _uncertainty_notes(whatif: WhatIfResult) -> list[str]:
    """Warn of each mean TTFT that rests on a few slow requests, unless seeds already give its interval."""
    if any(row.seeds > 1 for row in whatif.rows):
        return []
    return _remarks(whatif, lambda result: list(_describe_uncertainty(result)))


def _describe_uncertainty(result: Result) -> Iterator[str]:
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
    remarks_of: dict[str, list[str]] = {}
    for run in whatif.runs:
        if not run.result:
            continue
        remarks = remarks_of.setdefault(point_label(run.settings), [])
        names: list[str | None] = [*run.result.classes] or [None]
        for name in names:
            if backlog_grows(run, name):
                backlog = f"The backlog of {name}" if name else "The backlog"
                remarks.append(f"{backlog} grows: {BACKLOG_EXPLAINED}")
    return merged_remarks(list(remarks_of), list(remarks_of.values()))


def _about(settings: Settings, sentence: str) -> str:
    """Prefix the sentence with its point's label, unless the what-if varies nothing."""
    return f"{point_label(settings)}: {sentence}" if settings else sentence


def _capacity_notes(settings: Settings, capacity: Capacity) -> Iterator[str]:
    if capacity.best is None:
        problem = "No load meets the SLO, so the figures are those of the lightest load that was tried."
        yield _about(settings, problem)
        return
    if capacity.key is LoadKey.CLASSES:
        varied = "multiplied every class's agents, rate or trace speed by the same number"
    else:
        varied = f"varied {capacity.key}"
    yield f"The capacity search {varied}. The other figures are at the load that it found."
    if not capacity.bounded:
        problem = "Even the heaviest load that was tried meets the SLO, so the capacity is a lower bound."
        yield _about(settings, problem)
    heavier = [point for point in capacity.probes if point.load > capacity.best.load]
    if heavier and heavier[0].classes:
        names = [name for name, each in heavier[0].classes.items() if not each.within_slo]
        yield _about(settings, f"With more load, the SLO is first missed by {' and '.join(names)}.")


def _kv_notes(rows: list[ResultRow]) -> Iterator[str]:
    if any(row.mean(path) for row in rows for path in KV_PATHS):
        yield "The KV figures are shares of the cached KV that was loaded from storage or from decode."
    if any(row.mean(Metric.RETAINED_SHARE) for row in rows):
        yield RETENTION_NOTE
