"""A what-if's result as tables of text: one for the whole workload, and one for each class."""

import re

from twin.analysis.metrics import Metric
from twin.analysis.simulation_result import MeanInterval, PointRun, ResultRow, Settings, WhatIfResult
from twin.reporting.cluster_outline import outline_of
from twin.reporting.metric_formats import METRIC_FORMATS, load_with_unit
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
WINDOW_HEADING = "rates and latencies cover"
SEARCH_METRICS = (Metric.CAPACITY_LOAD, Metric.CAPACITY_REQUESTS_PER_S)


def row_labels(result: WhatIfResult) -> list[str]:
    """Return each row's label. It leaves out the keys that have one value, unless there are no others."""
    keys = varied_keys(result.rows)
    has_baseline = any(row.is_baseline for row in result.rows)
    labels = []
    for row in result.rows:
        if has_baseline and not row.settings:
            labels.append("with the change")
        else:
            varied = {key: value for key, value in row.settings.items() if key in keys}
            labels.append(point_label(varied or row.settings))
    return labels


def varied_keys(rows: list[ResultRow]) -> list[str]:
    """Return the keys in which the rows differ, the baseline aside."""
    values_of: dict[str, set[str]] = {}
    for row in rows:
        if not row.is_baseline:
            for key, value in row.settings.items():
                values_of.setdefault(key, set()).add(repr(value))
    return [key for key, values in values_of.items() if len(values) > 1]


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
    """Give the points' GPUs if those differ, and more if their parts do, which can change the policy too."""
    scenarios = [run.scenario for run in result.first_runs()]
    outlines = [outline_of(scenario.get("cluster", {})) for scenario in scenarios]
    gpus = [outline.gpus_text for outline in outlines]
    if len({outline.shape for outline in outlines}) < 2:
        return {"GPUs": gpus} if len(set(gpus)) > 1 else {}
    return {
        "GPUs": gpus,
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
    labels = {metric: METRIC_FORMATS[metric].label for metric in metrics}
    runs = result.first_runs()
    if any(run.result and run.result.steady for run in runs):
        windows = [_window_text(row, run, class_name) for row, run in zip(result.rows, runs, strict=True)]
        text_columns = text_columns | {WINDOW_HEADING: windows}
    if Metric.SLO_ATTAINMENT in labels and any(row.after_warm_up for row in result.rows):
        labels[Metric.SLO_ATTAINMENT] += ", whole run"
    if not metrics:
        text_columns = text_columns | {
            "outcome": [_why_no_figures(*each) for each in zip(result.rows, runs, strict=True)]
        }

    rows = []
    for position, (label, row, run) in enumerate(zip(row_labels(result), result.rows, runs, strict=True)):
        texts = [column[position] for column in text_columns.values()]
        cells = [_cell(row, metric, class_name, run) for metric in metrics]
        if cells and not row.figures:
            cells[0] = _why_no_figures(row, run)
        rows.append([label, *texts, *cells])
    return TextTable(
        ["", *text_columns, *labels.values()], rows, numeric_headings=[WINDOW_HEADING, *labels.values()]
    )


def _window_text(row: ResultRow, run: PointRun, class_name: str | None) -> str:
    if run.result is None:
        return UNKNOWN
    part = run.result if class_name is None else run.result.classes.get(class_name)
    if part is None:
        return ABSENT
    return "after warm-up" if row.after_warm_up and part.steady else "the whole run"


def _why_no_figures(row: ResultRow, run: PointRun) -> str:
    return "cannot run" if row.refused else run.state


def _is_worth_showing(metric: Metric, rows: list[ResultRow], class_name: str | None) -> bool:
    if metric is Metric.CAPACITY_LOAD and class_name is None:
        return any(metric in row.figures for row in rows)
    means = [row.mean(metric, class_name) for row in rows]
    if METRIC_FORMATS[metric].zero_is_news:
        return any(mean is not None for mean in means)
    return any(means)


def _cell(row: ResultRow, metric: Metric, class_name: str | None, run: PointRun) -> str:
    interval = row.interval(metric, class_name)
    if interval is None:
        if metric is Metric.CAPACITY_LOAD and run.capacity:
            return "none in some seeds" if run.capacity.best else "none meets the SLO"
        return ABSENT if _is_absent(row, metric, class_name) else UNKNOWN
    text = METRIC_FORMATS[metric].format(interval.mean)
    if metric is Metric.CAPACITY_LOAD and run.capacity:
        text = load_with_unit(interval.mean, run.capacity.key)
    if metric in SEARCH_METRICS and run.capacity_is_a_lower_bound:
        text = f"at least {text}"
    text += _range_text(interval, metric)
    if metric is Metric.SLO_MET and not interval.mean and backlog_grows(run, class_name):
        text += ": the backlog grows"
    if metric is Metric.LOAD_RATIO and interval.mean > 1 and not row.mean(Metric.SLO_MET):
        text += DESPITE_A_MISS
    return text


def _range_text(interval: MeanInterval, metric: Metric) -> str:
    if interval.range_low is None or interval.range_high is None:
        return ""
    format_value = METRIC_FORMATS[metric].format
    low = format_value(interval.range_low) if interval.range_low else "0"
    high = format_value(interval.range_high)
    _, space, unit = high.partition(" ")
    return f" ({low.removesuffix(space + unit)} to {high})"


def _is_absent(row: ResultRow, metric: Metric, class_name: str | None) -> bool:
    """Return whether the point ran, but lacks the class, the part or the search that has the metric."""
    if not row.figures:
        return False
    return metric not in (row.figures if class_name is None else row.classes.get(class_name, {}))
