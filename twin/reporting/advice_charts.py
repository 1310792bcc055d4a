"""The advice as a chart: a bar for each option's cost, beside today's."""

from html import escape
from textwrap import wrap

from twin.analysis.advice.options import TODAY, Advice, Option
from twin.analysis.sizing.promise import Bounds
from twin.reporting.charts import GREY, SKY_BLUE, PlotlyJson, TitledFigure, axis, axis_from_zero, figure

RECOMMENDED_COLOUR = "#009e73"
LABEL_CHARS = 38
BAR_HEIGHT_PX = 34
FRAME_HEIGHT_PX = 110


def cost_chart(advice: Advice) -> TitledFigure:
    options = advice.options
    is_priced = options[0].cost_per_month is not None
    costs = [option.cost_per_month or option.gpus for option in options]
    ranges = [option.cost_per_month_range if is_priced else option.gpus_range for option in options]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": costs,
        "y": ["<br>".join(map(escape, wrap(label, LABEL_CHARS))) for label in advice.labels],
        "marker": {"color": [_colour_of(option, advice) for option in options]},
        "error_x": _error_bars(costs, ranges),
        "hovertemplate": "%{x:,.0f}<extra></extra>",
    }
    today = {"type": "line", "x0": costs[0], "x1": costs[0], "y0": 0, "y1": 1, "yref": "paper"}
    measure = "cost a month" if is_priced else "GPUs"
    chart = figure(
        [bars],
        axis_from_zero(measure),
        axis("", autorange="reversed", type="category"),
        shapes=[today | {"line": {"color": GREY, "dash": "dot"}}],
        showlegend=False,
        height=FRAME_HEIGHT_PX + BAR_HEIGHT_PX * len(options),
        margin={"t": 10},
    )
    return TitledFigure(
        f"{'Cost a month' if is_priced else 'GPUs'} for the same demand, with the range", chart
    )


def _colour_of(option: Option, advice: Advice) -> str:
    if option.name == advice.recommended:
        return RECOMMENDED_COLOUR
    return GREY if option.name == TODAY else SKY_BLUE


def _error_bars(costs: list[float], ranges: list[Bounds | None]) -> PlotlyJson:
    pairs = list(zip(costs, ranges, strict=True))
    return {
        "array": [bounds.high - cost if bounds else None for cost, bounds in pairs],
        "arrayminus": [cost - bounds.low if bounds else None for cost, bounds in pairs],
        "color": GREY,
        "thickness": 1,
    }
