"""One look for every plot. Backgrounds are clear and the style sheet colours the text, for either theme."""

from typing import Any

from dash import dcc

from twin.schema import merged

PATHS = {"prefill": "#1f7fc4", "decode": "#e69f00", "kept": "#009e73"}
"""From Okabe and Ito's palette, as the rest are, so they stay apart for colour-blind readers."""
PATH_NAMES = {"prefill": "read by prefill", "decode": "read by decode", "kept": "kept by decode"}
SLATE, PINK, SKY, LIMIT, GRID = "#7d8794", "#cc79a7", "#56b4e9", "#d55e00", "rgba(125,135,148,.2)"
Figure = dict[str, Any]
_AXIS = {"gridcolor": GRID, "zeroline": False, "title": {"standoff": 4}}
_LAYOUT = {
    "xaxis": _AXIS | {"showgrid": False, "ticklabelstandoff": 4},
    "yaxis": _AXIS,
    "margin": {"l": 48, "r": 12, "t": 26, "b": 24},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    "font": {"color": SLATE, "size": 11, "family": "Inter, system-ui, sans-serif"},
    "paper_bgcolor": "rgba(0,0,0,0)",
    "plot_bgcolor": "rgba(0,0,0,0)",
}


def styled(figure: Figure) -> Figure:
    return {"data": figure["data"], "layout": merged(_LAYOUT, figure["layout"])}


def blank(why: str) -> Figure:
    hidden, note = (
        {"visible": False, "fixedrange": True},
        {"text": why, "showarrow": False, "xref": "paper", "yref": "paper"},
    )
    return styled({"data": [], "layout": {"xaxis": hidden, "yaxis": hidden, "annotations": [note]}})


def graph(figure: Figure, height: int, static: bool = False, **props: Any) -> dcc.Graph:
    config: Any = {"displayModeBar": False, "staticPlot": static, "doubleClick": False, "showTips": False}
    return dcc.Graph(figure=figure, config=config, style={"height": f"{height}px"}, **props)
