"""The planner's recommendation as a chart."""

from collections import defaultdict
from html import escape

from twin.analysis.planner.recommendation import Deployment, Recommendation
from twin.reporting.charts import GREY, PlotlyJson, TitledFigure, axis_from_zero, figure


def pareto_chart(recommendation: Recommendation) -> TitledFigure:
    """Return the shortlist's rates against their costs, with a colour for each kind of hardware."""
    by_hardware = defaultdict[str, dict[int, Deployment]](dict)
    for row, deployment in enumerate(recommendation.shortlist, start=1):
        by_hardware[deployment.hardware][row] = deployment
    is_priced = any(deployment.cost_per_hour for deployment in recommendation.shortlist)
    chart = figure(
        [_markers(hardware, rows) for hardware, rows in by_hardware.items()],
        axis_from_zero("cost per hour" if is_priced else "GPUs"),
        axis_from_zero("requests a second"),
        showlegend=True,
        # Without a border, the legend's markers look like more points.
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom", "bordercolor": GREY, "borderwidth": 1},
    )
    return TitledFigure("Throughput within the SLO against cost", chart)


def _markers(hardware: str, rows: dict[int, Deployment]) -> PlotlyJson:
    deployments = rows.values()
    return {
        "name": escape(hardware),
        "mode": "markers+text",
        "marker": {"size": 11},
        "x": [deployment.hourly_cost for deployment in deployments],
        "y": [deployment.requests_per_s for deployment in deployments],
        "text": [f"row {row}" for row in rows],
        "textposition": "middle left",
        "hovertext": [_hover_text(deployment) for deployment in deployments],
    }


def _hover_text(deployment: Deployment) -> str:
    return "<br>".join(f"{role}: {layout}" for role, layout in deployment.sides.items())
