"""Heat maps with a row for each node and a column for each moment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

from dash import html

from controlplane.telemetry.schemas import NodeHistory
from dashboard.cluster.time_chart import time_axis
from dashboard.cluster.time_range import ViewedRange
from dashboard.plots import Figure, empty_figure, styled
from dashboard.widgets import format_time
from twin.reporting.charts import PURPLE, VERMILION
from twin.telemetry.shape import ClusterShape

ROW_PX = 14
AXIS_PX = 60
MIN_HEIGHT_PX = 130
MAX_HEIGHT_PX = 330
MIN_FULL_SCALE_COUNT = 10
"""A count's colour scale reaches at least this far, so that one waiting request does not look alarming."""
MAX_ROWS_WITH_GAPS = 29
NO_SNAPSHOT = "No node has a snapshot in this range.<br>After an hour, one in five minutes is kept."

_COLOUR_SCALE = [[0, "#a9c4e0"], [0.6, PURPLE], [1, VERMILION]]
"""The colours are opaque, so that zero hides the hatching that stands for no data."""
_COLOUR_BAR = {"thickness": 8, "outlinewidth": 0, "xpad": 2, "ypad": 0}
_NODE_AXIS = {
    "type": "category",
    "autorange": "reversed",
    "showgrid": False,
    "automargin": True,
    "fixedrange": True,
    "ticks": "",
}


@dataclass(frozen=True)
class HeatMap:
    id: str
    title: str
    note: str
    read: Callable[[NodeHistory], Sequence[Sequence[float | None]]]
    is_share: bool = True
    """A share runs from 0 to 1, and is shown in percent. Anything else is a count."""

    def figure(self, history: NodeHistory, viewed: ViewedRange) -> Figure:
        rows = self.read(history)
        known = [value for row in rows for value in row if value is not None]
        if not known:
            return empty_figure("No node has reported this." if history.nodes else NO_SNAPSHOT)
        full_scale = 1 if self.is_share else _full_scale_count(max(known))
        number_format = ".0%" if self.is_share else ".0f"
        ticks = [0, full_scale / 2, full_scale]
        trace = {
            "type": "heatmap",
            "x": [format_time(at) for at in _column_edges(history, viewed)],
            "y": history.nodes,
            "z": rows,
            "zmin": 0,
            "zmax": full_scale,
            "colorscale": _COLOUR_SCALE,
            "colorbar": _COLOUR_BAR | {"tickformat": number_format, "tickvals": ticks},
            "hoverongaps": False,
            "hovertemplate": "%{y}, %{x}: %{z:" + number_format + "}<extra></extra>",
            "ygap": 1 if len(rows) <= MAX_ROWS_WITH_GAPS else 0,
        }
        layout = {
            "xaxis": time_axis(viewed) | {"fixedrange": True, "nticks": 3},
            "yaxis": _NODE_AXIS,
            "margin": {"t": 8},
        }
        return styled({"data": [trace], "layout": layout})


def _full_scale_count(highest: float) -> int:
    """Round up, so that the top and the middle of the scale are whole numbers."""
    return MIN_FULL_SCALE_COUNT * max(1, ceil(highest / MIN_FULL_SCALE_COUNT))


def _column_edges(history: NodeHistory, viewed: ViewedRange) -> list[float]:
    """Return where the columns start, and where the last ends. That one is kept wide enough to see."""
    *earlier, last = history.times
    return [*earlier, min(last, viewed.until - history.step_s / 2), last + history.step_s]


def no_data_legend() -> html.Div:
    return html.Div(html.Span("no data", className="no-data"), className="legend")


_STORAGE_NICS = HeatMap(
    "heat-storage", "Storage NICs by node", "% of line rate", lambda nodes: nodes.storage_nic_use
)
_OF_ANY_CLUSTER = (
    HeatMap("heat-compute", "Compute NICs by node", "% of line rate", lambda nodes: nodes.compute_nic_use),
    HeatMap("heat-queue", "Queue depth by node", "requests", lambda nodes: nodes.waiting, is_share=False),
    HeatMap("heat-kv", "KV cache by node", "% in use, in HBM", lambda nodes: nodes.kv_usage),
)


def heat_maps_of(shape: ClusterShape) -> tuple[HeatMap, ...]:
    return (_STORAGE_NICS, *_OF_ANY_CLUSTER) if shape.has_store else _OF_ANY_CLUSTER


def heat_map_height_px(history: NodeHistory) -> int:
    wanted_px = AXIS_PX + ROW_PX * len(history.nodes)
    return min(MAX_HEIGHT_PX, max(MIN_HEIGHT_PX, wanted_px))
