"""The table and the charts that hold each workload class to its own SLO."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

from dash import html

from dashboard.cluster.tiles import judged_latency_s
from dashboard.cluster.time_chart import ChartLine, TimeChart
from dashboard.tables import Column, NumericColumn, table
from dashboard.widgets import indicator
from twin.reporting.charts import SERIES_COLOURS
from twin.specs.workload import Slo
from twin.telemetry.figures import ClassFigures, Figures
from twin.telemetry.histograms import Latency
from twin.telemetry.sums import quotient
from twin.units import UNKNOWN, per_second, seconds

CLASSES_NOTE = "The class with the higher priority goes first. Each is held to its own SLO."
COLUMNS: list[Column] = [
    "Class",
    *map(NumericColumn, ["Priority", "Requests/s"]),
    "SLO on the",
    "TTFT",
    "TPOT",
]
UNREPORTED = "No router reports classes,<br>and engines cannot tell them apart."
UNTIMED = "No class was timed in this period.<br>Only a router can time classes apart."


def class_table(figures: Figures) -> html.Div:
    rows = [
        [
            name,
            each.priority,
            per_second(each.requests_per_s),
            each.slo.statistic,
            _cell_with_limit(each.ttft_s, each.slo, each.slo.ttft_s),
            _cell_with_limit(each.tpot_s, each.slo, each.slo.tpot_s),
        ]
        for name, each in figures.classes.items()
    ]
    return table(COLUMNS, rows)


def _cell_with_limit(latency: Latency | None, slo: Slo, limit_s: float) -> html.Span | str:
    """Show the class's limit even while it has no latency to hold to it."""
    if judged_latency_s(latency, slo) is None:
        return indicator(f"{UNKNOWN} (SLO {seconds(limit_s)})", "unknown", wrap=False)
    return latency_cell(latency, slo, limit_s)


def latency_cell(latency: Latency | None, slo: Slo, limit_s: float) -> html.Span | str:
    latency_s = judged_latency_s(latency, slo)
    if latency_s is None:
        return UNKNOWN
    text = f"{seconds(latency_s)} (SLO {seconds(limit_s)})"
    return indicator(text, "bad" if latency_s > limit_s else "good", wrap=False)


def class_charts(names: Sequence[str]) -> list[TimeChart[Figures]]:
    """Return the classes' charts, if there are any. SLOs differ widely, so latencies are shares of them."""
    if not names:
        return []
    rate_lines = _lines(names, lambda each: each.requests_per_s)
    return [
        _latency_chart("class-ttft", "TTFT by class", _lines(names, _ttft_share)),
        _latency_chart("class-tpot", "TPOT by class", _lines(names, _tpot_share)),
        TimeChart("class-rate", "Request rate by class", "requests/s", rate_lines, if_unreported=UNREPORTED),
    ]


def _latency_chart(chart_id: str, title: str, lines: list[ChartLine[Figures]]) -> TimeChart[Figures]:
    return TimeChart(chart_id, title, "% of SLO", lines, if_unreported=UNTIMED, slo_limit=lambda _: 1)


def _lines(names: Sequence[str], read: Callable[[ClassFigures], float | None]) -> list[ChartLine[Figures]]:
    def value(name: str, figures: Figures) -> float | None:
        return read(figures.classes[name]) if name in figures.classes else None

    return [
        ChartLine(name, partial(value, name), colour) for name, colour in zip(names, cycle(SERIES_COLOURS))
    ]


def _ttft_share(figures: ClassFigures) -> float | None:
    return quotient(judged_latency_s(figures.ttft_s, figures.slo), figures.slo.ttft_s)


def _tpot_share(figures: ClassFigures) -> float | None:
    return quotient(judged_latency_s(figures.tpot_s, figures.slo), figures.slo.tpot_s)
