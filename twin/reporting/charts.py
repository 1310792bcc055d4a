"""The charts of what-ifs and of plans share these parts.

A figure is Plotly's JSON, so that the dashboard and the HTML report can both draw it. Plotly reads markup in
text, so anything that a user wrote must be escaped before it goes into a figure.
"""

from typing import Any, NamedTuple

PlotlyJson = dict[str, Any]

PINK = "#cc79a7"
SKY_BLUE = "#56b4e9"
VERMILION = "#d55e00"
GREY = "#7d8794"
PURPLE = "#8c6bb1"
OLIVE = "#b5a300"
BROWN = "#8c564b"
TEAL = "#17becf"
SERIES_COLOURS = (PINK, SKY_BLUE, VERMILION, GREY, PURPLE, OLIVE, BROWN, TEAL)
"""The dashboard keeps other colours for the pools, and for the paths that KV takes."""


class TitledFigure(NamedTuple):
    title: str
    figure: PlotlyJson


def figure(traces: list[PlotlyJson], x_axis: PlotlyJson, y_axis: PlotlyJson, **layout: Any) -> PlotlyJson:
    legend = {"orientation": "h", "y": 1, "yanchor": "bottom"}
    return {
        "data": traces,
        "layout": {"xaxis": x_axis, "yaxis": y_axis, "colorway": SERIES_COLOURS, "legend": legend, **layout},
    }


def axis(title: str, **options: Any) -> PlotlyJson:
    return {"title": {"text": title}, "automargin": True, **options}


def axis_from_zero(title: str) -> PlotlyJson:
    return axis(title, rangemode="tozero")
