"""Predicted against measured."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from benchmarks.common import ROOT

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#444444")


def scatter(name: str, quantity: str, groups: dict[str, list[tuple[float, float]]]) -> str:
    """Saves (measured, predicted) pairs as a picture, and returns the Markdown that shows it."""
    figure = Figure(figsize=(6, 4.6), layout="constrained")
    axes = figure.subplots()
    values = [value for pairs in groups.values() for pair in pairs for value in pair]
    ends = [0.8 * min(values), 1.25 * max(values)]
    axes.fill_between(
        ends, [0.9 * end for end in ends], [1.1 * end for end in ends], color="#e4e8ee", label="within 10%"
    )
    for (label, pairs), colour in zip(groups.items(), _COLOURS, strict=False):
        axes.scatter(
            [x for x, _ in pairs],
            [y for _, y in pairs],
            s=12,
            color=colour,
            alpha=0.7,
            label=label,
            linewidths=0,
        )
    axes.set(
        xscale="log",
        yscale="log",
        xlim=ends,
        ylim=ends,
        xlabel=f"measured {quantity}",
        ylabel=f"predicted {quantity}",
    )
    for axis in axes.xaxis, axes.yaxis:
        axis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=ScalarFormatter(),
            minor_formatter=NullFormatter(),
        )
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(ROOT / f"docs/images/{name}.png", dpi=110)
    return f"![Predicted against measured {quantity}](images/{name}.png)"
