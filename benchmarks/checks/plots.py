"""Plot predicted values against measured ones."""

from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from benchmarks.common import ROOT

IMAGES = ROOT / "docs/images"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#444444")
BAND_COLOUR = "#e4e8ee"
BAND_ERROR = 0.1
MARGIN = 1.25
"""The axes reach this factor beyond the smallest and the largest value."""


class ScatterPoint(NamedTuple):
    measured: float
    predicted: float


def scatter(name: str, quantity: str, groups: dict[str, list[ScatterPoint]]) -> str:
    """Save the points as a picture, in one colour for each group. Return the Markdown that shows it."""
    figure = Figure(figsize=(6, 4.6), layout="constrained")
    axes = figure.subplots()
    values = [value for points in groups.values() for point in points for value in point]
    limits = [min(values) / MARGIN, max(values) * MARGIN]

    below = [(1 - BAND_ERROR) * limit for limit in limits]
    above = [(1 + BAND_ERROR) * limit for limit in limits]
    axes.fill_between(limits, below, above, color=BAND_COLOUR, label=f"within {BAND_ERROR:.0%}")
    for (label, points), colour in zip(groups.items(), COLOURS, strict=False):
        measured = [point.measured for point in points]
        predicted = [point.predicted for point in points]
        axes.scatter(measured, predicted, s=12, color=colour, alpha=0.7, label=label, linewidths=0)

    axes.set(xscale="log", xlim=limits, xlabel=f"measured {quantity}")
    axes.set(yscale="log", ylim=limits, ylabel=f"predicted {quantity}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=ScalarFormatter(),
            minor_formatter=NullFormatter(),
        )
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(IMAGES / f"{name}.png", dpi=110)
    return f"![Predicted against measured {quantity}](images/{name}.png)"
