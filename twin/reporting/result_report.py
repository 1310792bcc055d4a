"""The HTML report of `simulate` and `compare`."""

from html import escape

from twin.reporting.charts import PlotlyJson, axis, figure
from twin.reporting.comparison import Comparison
from twin.reporting.rendering import charts_html, render
from twin.simulator.results.bottleneck import RESOURCES
from twin.simulator.results.result import Result

ROW_HEIGHT_PX = 24
MARGINS_PX = {"t": 10, "b": 50, "l": 330}
"""Every heat map has the same margins, so that their times line up."""


def html_report(comparison: Comparison) -> str:
    end_s = max(result.use.times_s[-1] for result in comparison.results)
    charts = charts_html(_utilisation_figure(result, end_s) for result in comparison.results)
    return render(
        "comparison.html",
        name=comparison.title,
        labels=comparison.labels,
        verdicts=comparison.verdicts(),
        sections=comparison.sections(),
        notes=comparison.notes(),
        defaults=comparison.defaults(),
        utilisation_charts=list(zip(comparison.labels, charts, strict=True)),
    )


def _utilisation_figure(result: Result, end_s: float) -> PlotlyJson:
    """Return a heat map with a row for each resource, and time running to the right."""
    series = _shown_series(result)
    heat_map = {
        "type": "heatmap",
        "x": [0, *result.use.times_s],  # These are the edges of the intervals.
        "y": list(series),
        "z": list(series.values()),
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#f7fbff"], [0.5, "#6baed6"], [1, "#08306b"]],
        "colorbar": {"tickformat": ".0%", "thickness": 12},
        "name": "",
    }
    return figure(
        [heat_map],
        axis("simulated time (s)", range=[0, end_s], showgrid=False),
        {"autorange": "reversed", "dtick": 1, "automargin": True, "showgrid": False},
        height=MARGINS_PX["t"] + MARGINS_PX["b"] + ROW_HEIGHT_PX * len(series),
        margin=MARGINS_PX,
    )


def _shown_series(result: Result) -> dict[str, list[float]]:
    """Leave out what the run never used, such as a stock engine's buffers. An idle storage NIC is news."""
    shown = {}
    for name, values in result.use.series.items():
        resource = RESOURCES[name]
        if not (any(values) or resource.is_storage):
            continue
        is_colocated_prefill = name == "prefill_compute" and "prefill" not in result.read_bytes
        label = "colocated steps that compute prompts" if is_colocated_prefill else resource.description
        shown[escape(label.removeprefix("the "), quote=False)] = values
    return shown
