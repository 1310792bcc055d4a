"""A what-if's result as tables of text: one for the whole workload, and one for each class."""

import re

from twin.analysis.metrics import Metric
from twin.analysis.simulation_result import PointRun, ResultRow, Settings, WhatIfResult
from twin.reporting.cluster_outline import outline_of
from twin.reporting.metric_formats import LOAD_UNITS, METRIC_FORMATS, SINGULAR_LOAD_UNITS
from twin.reporting.result_tables import ABSENT, DESPITE_A_MISS
from twin.reporting.text_table import TextTable
from twin.simulator.results.result import ClassResult
from twin.specs.study import BASELINE_SETTINGS, as_typed, short_key
from twin.units import UNKNOWN, seconds

RUN_KEY = "run"
"""Where several what-ifs are shown together, each point has this one setting, which names it."""
SELF_EXPLAINING_KEYS = ("policy", "cluster", RUN_KEY)
_ALWAYS_PRESENT = re.compile(r"\w+|workload\.classes\.[\w-]+")
"""`{}` leaves a section or a class as it is. Any other key may be absent, and `{}` then adds its defaults."""


def point_label(settings: Settings) -> str:
    """Return a short name for a point, such as `adaptive, agents=64` or `rollouts.agents=512`."""
    if settings == BASELINE_SETTINGS:
        return "baseline"
    parts = []
    for key, value in settings.items():
        if _is_unchanged(key, value):
            parts.append(f"{short_key(key)} unchanged")
        elif key in SELF_EXPLAINING_KEYS:
            parts.append(as_typed(value))
        else:
            parts.append(f"{short_key(key)}={as_typed(value)}")
    return ", ".join(parts) or "the scenario"


def value_label(key: str, value: object) -> str:
    return "unchanged" if _is_unchanged(key, value) else as_typed(value)


def _is_unchanged(key: str, value: object) -> bool:
    return value == {} and bool(_ALWAYS_PRESENT.fullmatch(key))


def backlog_grows(run: PointRun, class_name: str | None) -> bool:
    """Return whether the run, or one of its classes, has a backlog that grows after the warm-up."""
    part = run.result.classes.get(class_name) if run.result and class_name else run.result
    return bool(part and part.steady and part.steady.backlog_growing)


def whatif_table(result: WhatIfResult) -> TextTable:
    """Return a row for each point. A metric that is zero or unknown at every point is left out."""
    return _table(result, cluster_columns(result), class_name=None)


def class_tables(result: WhatIfResult) -> dict[str, TextTable]:
    """Return a table for each workload class, by its title. Each class is judged by its own SLO."""
    tables = {}
    for name in result.class_names:
        at_points = [run.result.classes.get(name) if run.result else None for run in result.first_runs()]
        terms = [_terms(each) if each else ABSENT for each in at_points]
        distinct_terms = set(terms) - {ABSENT}
        if len(distinct_terms) == 1:
            tables[f"Class {name}: {distinct_terms.pop()}"] = _table(result, {}, name)
        else:
            tables[f"Class {name}"] = _table(result, {"priority and SLO": terms}, name)
    return tables


def cluster_columns(result: WhatIfResult) -> dict[str, list[str]]:
    """Describe each point's cluster if the points differ in their parts, which can change the policy too."""
    scenarios = [run.scenario for run in result.first_runs()]
    outlines = [outline_of(scenario.get("cluster", {})) for scenario in scenarios]
    if len({outline.shape for outline in outlines}) < 2:
        return {}
    return {
        "GPUs": [outline.gpus_text for outline in outlines],
        "nodes": [outline.nodes_text for outline in outlines],
        "store": [outline.store_text for outline in outlines],
        "policy": [scenario["policy"]["preset"] for scenario in scenarios],
    }


def _terms(result: ClassResult) -> str:
    slo = result.slo
    return (
        f"priority {result.priority}, {slo.statistic} TTFT up to {seconds(slo.ttft_s)} "
        f"and TPOT up to {seconds(slo.tpot_s)}"
    )


def _table(result: WhatIfResult, text_columns: dict[str, list[str]], class_name: str | None) -> TextTable:
    metrics = [metric for metric in METRIC_FORMATS if _is_worth_showing(metric, result.rows, class_name)]
    labels = [METRIC_FORMATS[metric].label for metric in metrics]
    rows = []
    for position, (row, run) in enumerate(zip(result.rows, result.first_runs(), strict=True)):
        texts = [column[position] for column in text_columns.values()]
        cells = [_cell(row, metric, class_name, run) for metric in metrics]
        rows.append([point_label(row.settings), *texts, *cells])
    return TextTable(["", *text_columns, *labels], rows, numeric_headings=labels)


def _is_worth_showing(metric: Metric, rows: list[ResultRow], class_name: str | None) -> bool:
    means = [row.mean(metric, class_name) for row in rows]
    if METRIC_FORMATS[metric].zero_is_news:
        return any(mean is not None for mean in means)
    return any(means)


def _cell(row: ResultRow, metric: Metric, class_name: str | None, run: PointRun) -> str:
    interval = row.interval(metric, class_name)
    if interval is None:
        return ABSENT if _is_absent(row, metric, class_name) else UNKNOWN
    format_value = METRIC_FORMATS[metric].format
    text = format_value(interval.mean)
    if interval.half_width is not None and metric is not Metric.SLO_MET:
        text += f" ± {format_value(interval.half_width)}"
    if metric is Metric.SLO_MET and not interval.mean and backlog_grows(run, class_name):
        text += ": the backlog grows"
    if metric is Metric.LOAD_RATIO and interval.mean > 1 and not row.mean(Metric.SLO_MET):
        text += DESPITE_A_MISS
    if metric is Metric.CAPACITY_LOAD and run.capacity:
        # The unit depends on the kind of workload at that point.
        units = SINGULAR_LOAD_UNITS if text == "1" else LOAD_UNITS
        text += f" {units[run.capacity.key]}"
    return text


def _is_absent(row: ResultRow, metric: Metric, class_name: str | None) -> bool:
    """Return whether the point ran, but lacks the class, or the part of a cluster that has the metric."""
    if not row.figures:
        return False
    if class_name is not None:
        return class_name not in row.classes
    return METRIC_FORMATS[metric].needs_part and metric not in row.figures
