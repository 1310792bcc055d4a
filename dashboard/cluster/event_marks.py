"""How a time chart shows events: a change is a dotted line, and a fault that lasts is a shaded region.

Plotly draws no text for them, since it would overprint. assets/chart_marks.js names them above the chart.
"""

import math
from collections.abc import Sequence
from typing import Any

from controlplane.telemetry.history import DAY_S
from dashboard.cluster.events import ChartEvent
from dashboard.cluster.time_range import ViewedRange
from dashboard.widgets import format_time
from twin.reporting.charts import GREY, VERMILION
from twin.units import seconds

REGION_OPACITY = 0.13
MAX_TOTAL_OPACITY = 0.4
"""Many faults at once are each shaded more lightly, so that the lines over them can still be read."""
MIN_VISIBLE_SHARE = 0.02
"""A fault that lasts less than this share of the range also gets a line, as its region is hard to see."""

_FULL_HEIGHT = {"yref": "paper", "y0": 0, "y1": 1}


def event_shapes(events: Sequence[ChartEvent], viewed: ViewedRange) -> list[dict[str, Any]]:
    opacity = min(REGION_OPACITY, MAX_TOTAL_OPACITY / _most_at_once(events))
    shapes = []
    for event in events:
        end = _shown_end(event, viewed)
        if end is not None:
            shapes.append(_region(event.at, end, opacity))
        if end is None or min(end, viewed.until) - event.at < MIN_VISIBLE_SHARE * viewed.duration_s:
            shapes.append(_line(event))
    return shapes


def event_marks(events: Sequence[ChartEvent], viewed: ViewedRange) -> list[dict[str, Any]]:
    """Return what the browser needs to place each event's mark, and to say what it is."""
    return [
        {
            "at": math.floor(event.at),  # The shapes are drawn to the second too.
            "until": _shown_end(event, viewed),
            "label": event.label,
            "isFault": event.is_fault,
            "period": _period_text(event),
        }
        for event in events
    ]


def _shown_end(event: ChartEvent, viewed: ViewedRange) -> float | None:
    """Return where a fault's region ends. An open one reaches past the axis, so it grows as that moves on."""
    return None if event.until is None else min(event.until, viewed.until + DAY_S)


def _most_at_once(events: Sequence[ChartEvent]) -> int:
    periods = [(event.at, event.until) for event in events if event.until is not None]
    counts = [sum(start <= at <= end for start, end in periods) for at, _ in periods]
    return max([1, *counts])


def _region(start: float, end: float, opacity: float) -> dict[str, Any]:
    return _FULL_HEIGHT | {
        "type": "rect",
        "x0": format_time(start),
        "x1": format_time(end),
        "fillcolor": VERMILION,
        "opacity": opacity,
        "line": {"width": 0},
        "layer": "below",
    }


def _line(event: ChartEvent) -> dict[str, Any]:
    return _FULL_HEIGHT | {
        "type": "line",
        "x0": format_time(event.at),
        "x1": format_time(event.at),
        "line": {"color": VERMILION if event.is_fault else GREY, "width": 1, "dash": "dot"},
    }


def _period_text(event: ChartEvent) -> str:
    if event.until is None:
        return format_time(event.at)
    if math.isinf(event.until):
        return f"from {format_time(event.at)}, until it is ended"
    return f"from {format_time(event.at)}, for {seconds(event.until - event.at)}"
