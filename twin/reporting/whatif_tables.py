"""A what-if's result as a table of text and notes."""

from twin.analysis.capacity import Capacity
from twin.analysis.simulation_result import PointRun, ResultRow, Settings, WhatIfResult
from twin.analysis.whatif import Metric
from twin.reporting.metric_formats import LOAD_UNITS, METRIC_FORMATS, SINGULAR_LOAD_UNITS
from twin.reporting.result_tables import RETENTION_NOTE, slo_note
from twin.reporting.text_table import TextTable
from twin.units import UNKNOWN

RUN_KEY = "run"
"""Where several what-ifs are shown together, each point has this one setting, which names it."""
SELF_EXPLAINING_KEYS = ("policy", RUN_KEY)
MAX_VALUE_CHARS = 80


def point_label(settings: Settings) -> str:
    """Return a short name for a point, such as `adaptive, agents=64`."""
    parts = []
    for key, value in settings.items():
        text = str(value)[:MAX_VALUE_CHARS]
        _, _, within_section = key.partition(".")
        parts.append(text if key in SELF_EXPLAINING_KEYS else f"{within_section or key}={text}")
    return ", ".join(parts) or "the scenario"


def whatif_table(result: WhatIfResult) -> TextTable:
    """Return a row for each point. A metric that is zero or unknown at every point is left out."""
    metrics = [metric for metric in Metric if any(row.mean(metric) for row in result.rows)]
    labels = [METRIC_FORMATS[metric].label for metric in metrics]
    rows = []
    for row in result.rows:
        cells = [_cell(row, metric, result.runs) for metric in metrics]
        rows.append([point_label(row.settings), *cells])
    return TextTable(["", *labels], rows, numeric_headings=labels)


def whatif_notes(result: WhatIfResult) -> list[str]:
    notes = []
    for row in result.rows:
        if row.bottleneck:
            notes.append(_about(row.settings, row.bottleneck))
        elif row.refused:
            notes.append(_about(row.settings, f"It cannot run, because {row.refused}."))
    if any(row.seeds > 1 for row in result.rows):
        notes.append(
            "The figure after ± is the 95% confidence interval over the seeds. "
            "It does not include the twin's own error."
        )
    for run in result.runs:
        if run.capacity:
            notes += _capacity_notes(run.settings, run.capacity)
    notes += _kv_notes(result.rows)
    results = [run.result for run in result.runs if run.result]
    slo_notes = {slo_note(each) for each in results}
    if len(slo_notes) == 1:  # If the SLO is varied, the points' labels give it.
        notes += slo_notes
    if results:
        notes += results[0].warnings
    return list(dict.fromkeys(notes))


def _cell(row: ResultRow, metric: Metric, runs: list[PointRun]) -> str:
    interval = row.figures.get(metric)
    if interval is None:
        return UNKNOWN
    format_value = METRIC_FORMATS[metric].format
    text = format_value(interval.mean)
    if interval.half_width is not None:
        text += f" ± {format_value(interval.half_width)}"
    if metric is Metric.CAPACITY_LOAD:
        text += f" {_load_unit(row, runs, is_one=text == '1')}"
    return text


def _load_unit(row: ResultRow, runs: list[PointRun], is_one: bool) -> str:
    """Return the unit of the row's load, which depends on the kind of workload at that point."""
    key = next(run.capacity.key for run in runs if run.capacity and run.settings == row.settings)
    return SINGULAR_LOAD_UNITS[key] if is_one else LOAD_UNITS[key]


def _about(settings: Settings, sentence: str) -> str:
    """Prefix the sentence with its point's label, unless the what-if varies nothing."""
    return f"{point_label(settings)}: {sentence}" if settings else sentence


def _capacity_notes(settings: Settings, capacity: Capacity) -> list[str]:
    if capacity.best is None:
        problem = "No load meets the SLO, so the figures are those of the lightest load that was tried."
        return [_about(settings, problem)]
    notes = [f"The capacity search varied {capacity.key}. The other figures are at the load that it found."]
    if not capacity.bounded:
        problem = "Even the heaviest load that was tried meets the SLO, so the capacity is a lower bound."
        notes.append(_about(settings, problem))
    return notes


def _kv_notes(rows: list[ResultRow]) -> list[str]:
    notes = []
    paths = (Metric.PREFILL_READ_SHARE, Metric.DECODE_READ_SHARE, Metric.RETAINED_SHARE)
    if any(row.mean(path) for row in rows for path in paths):
        notes.append("The KV figures are shares of the cached KV that was loaded into the prefill engines.")
    if any(row.mean(Metric.RETAINED_SHARE) for row in rows):
        notes.append(RETENTION_NOTE)
    return notes
