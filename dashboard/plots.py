"""One look for every plot. Backgrounds are clear and the style sheet colours the text, for either theme."""

from typing import Any

from dash import dcc, html

from dashboard.widgets import card
from twin.reporting.charts import GREY
from twin.schema import merged

Figure = dict[str, Any]
"""A figure is Plotly's JSON. Plotly's own classes would validate it again on every push."""

# The hues are from Okabe and Ito's palette, so that colour-blind readers can tell them apart.
PATH_COLOURS = {"prefill": "#1f7fc4", "decode": "#e69f00", "colocated": "#b0589c", "kept": "#009e73"}
"""assets/style.css repeats these colours."""
PALE_GREY = "rgba(125,135,148,.2)"
TRANSPARENT = "rgba(0,0,0,0)"

_BASE_AXIS = {"gridcolor": PALE_GREY, "zeroline": False, "title": {"standoff": 4}}
_BASE_LAYOUT = {
    "xaxis": _BASE_AXIS | {"showgrid": False, "ticklabelstandoff": 4},
    "yaxis": _BASE_AXIS,
    "margin": {"l": 48, "r": 12, "t": 26, "b": 24},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    "font": {"color": GREY, "size": 11, "family": "Inter, system-ui, sans-serif"},
    "hoverlabel": {"bgcolor": "#1c2430", "font": {"color": "#fff", "size": 11}, "namelength": -1},
    "paper_bgcolor": TRANSPARENT,
    "plot_bgcolor": TRANSPARENT,
}


def styled(figure: Figure) -> Figure:
    """Return the figure with the dashboard's look beneath its own layout."""
    return {"data": figure["data"], "layout": merged(_BASE_LAYOUT, figure["layout"])}


def empty_figure(reason: str) -> Figure:
    """Return a figure that shows only why it has no data."""
    hidden_axis = {"visible": False, "fixedrange": True}
    annotation = {"text": reason, "showarrow": False, "xref": "paper", "yref": "paper"}
    margin = {"l": 0, "r": 0}
    layout = {"xaxis": hidden_axis, "yaxis": hidden_axis, "annotations": [annotation], "margin": margin}
    return styled({"data": [], "layout": layout})


def graph(figure: Figure, height_px: int, *, static: bool = False, **props: Any) -> html.Div:
    """Return a plot in a box of its height, so that the page does not jump when Plotly has loaded."""
    return _box(figure, height_px, "plot", static, **props)


def time_graph(figure: Figure, height_px: int, graph_id: str, *, hatched: bool = False) -> html.Div:
    """Return a plot over time, which assets/charts.js gives the shared crosshair and the marks of events.

    A hatched plot shows its hatching wherever it draws nothing.
    """
    classes = "plot over-time hatched" if hatched else "plot over-time"
    return _box(figure, height_px, classes, static=False, id=graph_id)


def _box(figure: Figure, height_px: int, classes: str, static: bool, **props: Any) -> html.Div:
    config: Any = {"displayModeBar": False, "staticPlot": static, "doubleClick": False, "showTips": False}
    plot = dcc.Graph(figure=figure, config=config, style={"height": "100%"}, **props)
    return html.Div(plot, className=classes, style={"height": f"{height_px}px"})


def plot_card(title: str, *children: Any, **props: Any) -> html.Section:
    """Return a card with a button that makes it fill the window (see assets/charts.js)."""
    labels: dict[str, Any] = {"aria-label": f"Enlarge {title}", "aria-pressed": "false"}
    button = html.Button(className="panel-tool enlarge", title="Enlarge, or shrink again", **labels)
    return card(title, button, *children, **props)
