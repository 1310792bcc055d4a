"""This module draws a line chart over time. `charts.py` lists the charts themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from dash import html

from controlplane.telemetry.history import DAY_S
from dashboard.cluster.chart_points import ChartPoint
from dashboard.cluster.event_marks import event_marks, event_shapes
from dashboard.cluster.events import ChartEvent
from dashboard.cluster.time_range import ViewedRange
from dashboard.plots import Figure, empty_figure, styled
from dashboard.widgets import format_time
from twin.reporting.charts import VERMILION
from twin.specs.workload import Slo

Unit = Literal["s", "ms", "GB/s", "%", "% of SLO", "requests", "requests/s", "tokens/s"]
UNIT_SCALES: dict[Unit, float] = {"ms": 1000, "GB/s": 1e-9, "%": 100, "% of SLO": 100}
"""Figures come in seconds, bytes and shares. A chart in one of these units multiplies them by its scale."""

SIGNIFICANT_DIGITS = 4
"""More digits would only make each message larger."""
TICKS_SHOW_SECONDS_BELOW_S = 240
MARKS_HEIGHT_PX = 18
ROOM_ABOVE_SLO = 1.1
MIN_LINE_SHARE = 0.01
"""Data that spans less than this share of the range is drawn with dots, as its line would be hard to see."""
LEGEND_HINT = "Click to show one line alone, or all again. Ctrl+click hides or shows a line."

DataT = TypeVar("DataT")


@dataclass(frozen=True)
class ChartLine(Generic[DataT]):
    """A line reads its own value out of the data, so history and pushed points are drawn the same way."""

    name: str
    read: Callable[[DataT], float | None]
    colour: str
    dash: Literal["solid", "dot"] = "solid"


@dataclass(frozen=True)
class TimeChart(Generic[DataT]):
    id: str
    title: str
    unit: Unit
    lines: Sequence[ChartLine[DataT]]
    note: str = ""
    if_unreported: str = "No agent has reported this."
    slo_limit: Callable[[Slo], float] | None = None
    labels_events: bool = False
    """Every chart marks the events, but their names on all of them would be clutter."""
    has_markers: bool = False

    def legend(self) -> html.Div:
        """Return a legend for assets/charts.js. Plotly's own takes twice the room, and longer to draw."""
        entries = [
            html.Button(line.name, className=f"panel-tool {line.dash}", style={"--path": line.colour})
            for line in self.lines
        ]
        return html.Div(entries, className="legend", title=LEGEND_HINT)

    def values(self, data: DataT) -> list[float | None]:
        """Return each line's value at one moment, in the chart's unit."""
        return [self._value(line, data) for line in self.lines]

    def figure(
        self,
        points: Sequence[ChartPoint[DataT]],
        viewed: ViewedRange,
        slo: Slo | None = None,
        events: Sequence[ChartEvent] = (),
    ) -> Figure:
        if not points:
            return empty_figure("History has nothing for this range so far.")
        times = [format_time(point.at) for point in points]
        is_brief = points[-1].at - points[0].at < MIN_LINE_SHARE * viewed.duration_s
        mode = "lines+markers" if self.has_markers or is_brief else "lines"
        traces = [self._trace(line, times, points) | {"mode": mode} for line in self.lines]
        known = [value for trace in traces for value in trace["y"] if value is not None]
        if not known:
            return empty_figure(self.if_unreported)
        return styled({"data": traces, "layout": self._layout(viewed, slo, events, max(known))})

    def _value(self, line: ChartLine[DataT], data: DataT | None) -> float | None:
        value = None if data is None else line.read(data)
        if value is None:
            return None
        return float(f"{value * UNIT_SCALES.get(self.unit, 1):.{SIGNIFICANT_DIGITS}g}")

    def _trace(
        self, line: ChartLine[DataT], times: list[str], points: Sequence[ChartPoint[DataT]]
    ) -> dict[str, Any]:
        return {
            "x": times,
            "y": [self._value(line, point.data) for point in points],
            "name": line.name,
            "line": {"color": line.colour, "width": 1.5, "dash": line.dash},
            "marker": {"size": 4},
        }

    def _layout(
        self, viewed: ViewedRange, slo: Slo | None, events: Sequence[ChartEvent], highest: float
    ) -> dict[str, Any]:
        y_axis: dict[str, Any] = {
            "title": {"text": self.unit},
            "rangemode": "tozero",
            "hoverformat": ".3r",
            "fixedrange": True,
        }
        if self.unit == "%":
            y_axis["range"] = [0, 102]  # A line at 100% would be half hidden at the edge.
        shapes = event_shapes(events, viewed)
        if slo and self.slo_limit:
            limit = self.slo_limit(slo) * UNIT_SCALES.get(self.unit, 1)
            label = "each class's SLO" if self.unit == "% of SLO" else f"SLO on the {slo.statistic}"
            shapes.append(_slo_line(limit, label, is_low=limit < highest / 2))
            y_axis["autorangeoptions"] = {"include": ROOM_ABOVE_SLO * limit}
        return {
            "xaxis": time_axis(viewed) | {"showspikes": False},  # The shared crosshair stands for them.
            "yaxis": y_axis,
            "shapes": shapes,
            "showlegend": False,
            "margin": {"t": MARKS_HEIGHT_PX},
            "meta": {"events": event_marks(events, viewed), "namesEvents": self.labels_events},
            "hovermode": "x unified",
        }


def time_axis(viewed: ViewedRange) -> dict[str, Any]:
    return {
        "type": "date",
        "range": [format_time(viewed.since), format_time(viewed.until)],
        "tickformat": _tick_format(viewed.duration_s),
        "hoverformat": "%b %d %H:%M:%S",
        "nticks": 3 if viewed.duration_s < TICKS_SHOW_SECONDS_BELOW_S else 5,  # Those labels are wider.
        "tickangle": 0,
    }


def _tick_format(duration_s: float) -> str:
    if duration_s < TICKS_SHOW_SECONDS_BELOW_S:
        return "%H:%M:%S"
    if duration_s <= DAY_S:
        return "%H:%M"
    return "%b %d"


def _slo_line(limit: float, label: str, *, is_low: bool) -> dict[str, Any]:
    """Return a dashed line, with its label on the side that has room for it."""
    return {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": limit,
        "y1": limit,
        "line": {"color": VERMILION, "width": 1, "dash": "dash"},
        "label": {"text": label, "textposition": "start", "yanchor": "bottom" if is_low else "top"},
    }
