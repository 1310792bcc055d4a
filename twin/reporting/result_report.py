"""The HTML report of `compare`, which shows one workload under several policies."""

from plotly.graph_objects import Heatmap
from plotly.subplots import make_subplots

from twin.reporting.charts import PlotlyJson
from twin.reporting.rendering import chart_html, render
from twin.reporting.result_tables import notes, sections
from twin.simulator.results.bottleneck import RESOURCES
from twin.simulator.results.result import Result

HEAT_MAP_HEIGHT_PX = 330
MARGINS_PX = 80
GAP_SHARE = 0.16
"""The gap between two heat maps is this share of one's height."""


def html_report(scenario: str, results: list[Result]) -> str:
    return render(
        "comparison.html",
        name=scenario,
        results=results,
        sections=sections(results),
        notes=notes(results),
        utilisation_chart=chart_html(_utilisation_figure(results), include_plotly=True),
    )


def _utilisation_figure(results: list[Result]) -> PlotlyJson:
    """Return a heat map for each result, with a row for each resource and time running to the right."""
    figure = make_subplots(
        rows=len(results),
        shared_xaxes=True,
        subplot_titles=[result.policy for result in results],
        vertical_spacing=GAP_SHARE / len(results),
    )
    for row, result in enumerate(results, start=1):
        heat_map = Heatmap(
            x=result.use.times_s,
            y=[RESOURCES[name].description.removeprefix("the ") for name in result.use.series],
            z=list(result.use.series.values()),
            coloraxis="coloraxis",
            name="",
        )
        figure.add_trace(heat_map, row=row, col=1)
    figure.update_xaxes(title="simulated time (s)", row=len(results), col=1)
    figure.update_yaxes(autorange="reversed", dtick=1)
    figure.update_layout(
        template="simple_white",
        height=MARGINS_PX + HEAT_MAP_HEIGHT_PX * len(results),
        margin={"t": 30},
        coloraxis={
            "cmin": 0,
            "cmax": 1,
            "colorscale": "Blues",
            "colorbar": {"tickformat": ".0%", "thickness": 12},
        },
    )
    return dict(figure.to_dict())
