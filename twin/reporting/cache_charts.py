"""A cache curve as charts, and as a plot in plain text."""

from math import ceil, floor, log, log10

import numpy as np

from twin.analysis.cache_curve.result import CacheCurve, CachePoint
from twin.reporting.cache_tables import gigabytes, marks_label
from twin.reporting.charts import PlotlyJson, TitledFigure, axis, axis_from_zero, figure
from twin.units import share

PLOT_COLUMNS = 64
PLOT_ROWS = 12
MOST_DECADES_WITH_HALF_TICKS = 6
MARK_SYMBOLS = ("diamond", "square", "triangle-up", "circle", "star", "cross")


def cache_charts(curve: CacheCurve) -> list[TitledFigure]:
    return [hit_rate_chart(curve), bandwidth_chart(curve)]


def hit_rate_chart(curve: CacheCurve) -> TitledFigure:
    """Return the curve with its marks. The legend names them, since labels of near sizes would overlap."""
    line = _line("hit rate", curve, [point.hit_rate for point in curve.curve]) | {"showlegend": False}
    marked = [point for point in curve.curve if point.marks]
    markers = [_marker(point, MARK_SYMBOLS[index % len(MARK_SYMBOLS)]) for index, point in enumerate(marked)]
    y_axis = axis("share of input tokens that hit", range=[0, 1.03], tickformat=".0%", hoverformat=".1%")
    return TitledFigure("Hit rate against cache size", figure([line, *markers], _size_axis(curve), y_axis))


def bandwidth_chart(curve: CacheCurve) -> TitledFigure:
    points = curve.curve
    if curve.requests_per_s is None:
        unit = "GB a request"
        reads: list[float | None] = [point.read_gb_per_request for point in points]
        writes: list[float | None] = [point.write_gb_per_request for point in points]
    else:
        unit = "GB/s, on average"
        reads = [point.read_gb_per_s for point in points]
        writes = [point.write_gb_per_s for point in points]
    lines = [_line("read", curve, reads), _line("write", curve, writes)]
    return TitledFigure(
        "Reads and writes against cache size", figure(lines, _size_axis(curve), axis_from_zero(unit))
    )


def text_plot(curve: CacheCurve) -> str:
    """Return the hit rate against the logarithm of the size, in ASCII. A curve with no hits has no plot."""
    if not curve.unlimited_hit_rate:
        return ""
    log_sizes = [log(point.capacity_gb) for point in curve.curve]
    column_log_sizes = np.linspace(log_sizes[0], log_sizes[-1], PLOT_COLUMNS)
    hit_rates = np.interp(column_log_sizes, log_sizes, [point.hit_rate for point in curve.curve])
    heights = (hit_rates / curve.unlimited_hit_rate * PLOT_ROWS).round()
    symbols = ["*"] * PLOT_COLUMNS
    if curve.knee_gb:
        symbols[int(np.abs(column_log_sizes - log(curve.knee_gb)).argmin())] = "K"

    lines = []
    for row in range(PLOT_ROWS, -1, -1):
        label = "" if row % (PLOT_ROWS // 4) else share(curve.unlimited_hit_rate * row / PLOT_ROWS)
        cells = [symbol if height == row else " " for symbol, height in zip(symbols, heights, strict=True)]
        lines.append(f"{label:>6} |{''.join(cells)}".rstrip())
    first = gigabytes(curve.curve[0].capacity_gb)
    last = gigabytes(curve.curve[-1].capacity_gb)
    caption = "size, on a log scale; K is the knee".center(PLOT_COLUMNS - len(first) - len(last))
    return "\n".join([*lines, f"{'':>6} +{'-' * PLOT_COLUMNS}", f"{'':>6}  {first}{caption}{last}"])


def _line(name: str, curve: CacheCurve, values: list[float] | list[float | None]) -> PlotlyJson:
    return {"name": name, "mode": "lines", "x": [point.capacity_gb for point in curve.curve], "y": values}


def _marker(point: CachePoint, symbol: str) -> PlotlyJson:
    return {
        "name": f"{marks_label(point)}: {gigabytes(point.capacity_gb)}",
        "mode": "markers",
        "marker": {"size": 12, "symbol": symbol},
        "x": [point.capacity_gb],
        "y": [point.hit_rate],
    }


def _size_axis(curve: CacheCurve) -> PlotlyJson:
    """Return a log axis with few enough ticks to label each with its unit."""
    first_decade = floor(log10(curve.curve[0].capacity_gb))
    decades = range(first_decade, ceil(log10(curve.curve[-1].capacity_gb)) + 1)
    steps = (1,) if len(decades) > MOST_DECADES_WITH_HALF_TICKS else (1, 3)
    ticks_gb = [step * 10.0**decade for decade in decades for step in steps]
    labels = [gigabytes(tick_gb) for tick_gb in ticks_gb]
    return axis("cache size (log scale)", type="log", tickvals=ticks_gb, ticktext=labels, ticksuffix=" GB")
