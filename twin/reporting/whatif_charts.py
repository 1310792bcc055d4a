"""A what-if's result as charts."""

from html import escape
from textwrap import wrap

from twin.analysis.metrics import Metric
from twin.analysis.simulation_result import MeanInterval, ResultRow, WhatIfResult
from twin.reporting.charts import GREY, SERIES_COLOURS, SKY_BLUE, PlotlyJson, TitledFigure, axis, figure
from twin.reporting.metric_formats import METRIC_FORMATS
from twin.reporting.whatif_curves import whatif_curves
from twin.reporting.whatif_tables import row_labels, value_label, varied_keys
from twin.reporting.whatif_verdict import headline_metric

MAX_SERIES = len(SERIES_COLOURS)
MAX_TICK_CHARS = 60
HEAT_MAP_KEYS = 2
CLASS_CHART_TITLES = {
    Metric.TTFT_MEAN: "TTFT mean of each class",
    Metric.TPOT_MEAN: "TPOT mean of each class",
    Metric.SLO_ATTAINMENT: "Requests within each class's SLO",
}

LabelledRows = list[tuple[str, ResultRow]]


def whatif_charts(whatif: WhatIfResult) -> list[TitledFigure]:
    """Return charts that compare the points, and then curves against load or over time."""
    rows = [(label, row) for label, row in zip(row_labels(whatif), whatif.rows, strict=True) if row.figures]
    charts = []
    if len(rows) > 1:
        charts.append(_comparison(rows, headline_metric(whatif)))
        charts += _latency_comparisons(rows, whatif.class_names)
    return charts + whatif_curves(whatif)


def _latency_comparisons(rows: LabelledRows, class_names: list[str]) -> list[TitledFigure]:
    """Compare each class apart, since a mean over all of them follows whichever sends the most requests."""
    if not class_names:
        return [_comparison(rows, Metric.TTFT_MEAN)]
    return [
        TitledFigure(title, _class_bars(rows, metric, class_names))
        for metric, title in CLASS_CHART_TITLES.items()
    ]


def _comparison(rows: LabelledRows, metric: Metric) -> TitledFigure:
    metric_format = METRIC_FORMATS[metric]
    title = metric_format.label[:1].upper() + metric_format.label[1:]
    swept = [row for _, row in rows if not row.is_baseline]
    keys = varied_keys(swept)
    if len(keys) != HEAT_MAP_KEYS:
        return TitledFigure(title, _bars(rows, metric))
    _, first_row = rows[0]
    baseline_mean = first_row.mean(metric) if first_row.is_baseline else None
    if baseline_mean is not None:
        title += f", against {metric_format.format(baseline_mean)} for the baseline"
    return TitledFigure(title, _heat_map(swept, metric, *keys))


def _bars(rows: LabelledRows, metric: Metric) -> PlotlyJson:
    colours = list(SERIES_COLOURS[: len(rows)]) if len(rows) <= MAX_SERIES else [SKY_BLUE] * len(rows)
    bars = _bar_trace([row.interval(metric) for _, row in rows], metric)
    bars |= {"x": [_tick(label) for label, _ in rows], "marker": {"color": colours}}
    return figure([bars], axis("", type="category"), axis(METRIC_FORMATS[metric].axis_title))


def _class_bars(rows: LabelledRows, metric: Metric, class_names: list[str]) -> PlotlyJson:
    """Group the bars by class, with each point in its colour. With too many points, group them by point."""
    if len(rows) <= MAX_SERIES:
        ticks = [_tick(name) for name in class_names]
        series = [(label, [row.interval(metric, name) for name in class_names]) for label, row in rows]
    else:
        ticks = [_tick(label) for label, _ in rows]
        series = [(name, [row.interval(metric, name) for _, row in rows]) for name in class_names]
    traces = [_bar_trace(bars, metric) | {"name": escape(label), "x": ticks} for label, bars in series]
    tick_format = ".0%" if metric is Metric.SLO_ATTAINMENT else ""
    y_axis = axis(METRIC_FORMATS[metric].axis_title, tickformat=tick_format)
    return figure(traces, axis("", type="category"), y_axis)


def _bar_trace(intervals: list[MeanInterval | None], metric: Metric) -> PlotlyJson:
    """Return a bar for each figure, with its range if it has one."""
    above = [each.range_high - each.mean if each and each.range_high else 0 for each in intervals]
    below = [each.mean - (each.range_low or 0) if each and each.range_high else 0 for each in intervals]
    return {
        "type": "bar",
        "y": [each.mean if each else None for each in intervals],
        # One figure may be too small to see beside another. Error bars would cross the text.
        "text": [METRIC_FORMATS[metric].format(each.mean) if each else "" for each in intervals],
        "textposition": "none" if any(above) else "outside",
        "cliponaxis": False,
        "error_y": {"array": above, "arrayminus": below, "visible": any(above), "color": GREY},
    }


def _heat_map(rows: list[ResultRow], metric: Metric, x_key: str, y_key: str) -> PlotlyJson:
    """The colours start at zero, so that figures that are nearly the same look nearly the same."""
    means = [row.mean(metric) for row in rows]
    cells = {
        "type": "heatmap",
        "x": [_tick(value_label(x_key, row.settings[x_key])) for row in rows],
        "y": [_tick(value_label(y_key, row.settings[y_key])) for row in rows],
        "z": means,
        "zmin": 0,
        "zmax": max(mean or 0 for mean in means) or 1,
        "texttemplate": "%{z:,.3r}",
        "colorscale": "Cividis",
        "colorbar": {"title": {"text": METRIC_FORMATS[metric].axis_title, "side": "right"}, "thickness": 10},
        "xgap": 2,
        "ygap": 2,
    }
    x_axis = axis(x_key, type="category", showgrid=False)
    return figure([cells], x_axis, axis(y_key, type="category", showgrid=False))


def _tick(label: str) -> str:
    """Wrap a long label. If it were cut, two points that begin alike would share one place on the axis."""
    return "<br>".join(map(escape, wrap(label, MAX_TICK_CHARS)))
