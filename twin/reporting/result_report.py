"""One HTML file that compares results, and loads nothing from elsewhere."""

from html import escape

from plotly.graph_objects import Heatmap
from plotly.subplots import make_subplots

from twin.reporting.result_tables import notes, sections
from twin.simulator.results.result import Result

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .15rem 0 .15rem 2.5rem; text-align: right; white-space: pre }
td:first-child { padding-left: 0; text-align: left }
.wide { overflow-x: auto; font-size: 13px }
.wide :is(td, th):not(:first-child) { padding-left: 1rem }
.wide th { white-space: normal; vertical-align: bottom }
tbody { border-top: 1px solid #d5dae1 }
"""


def each(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def html_report(scenario: str, results: list[Result]) -> str:
    body = "".join(
        "<tbody>" + "".join(f"<tr>{each('td', row)}</tr>" for row in rows) + "</tbody>"
        for rows in sections(results)
    )
    return f"""<!doctype html><html lang="en"><meta charset="utf-8">
{each("title", [scenario])}<style>{STYLE}</style>
{each("h1", [f"{scenario}, simulated"])}
{each("p", [f"{result.policy}: {result.bottleneck}" for result in results])}
<table><thead><tr>{each("th", ["", *(result.policy for result in results)])}</tr></thead>{body}</table>
<ul>{each("li", notes(results))}</ul>
<h2>Use of each resource</h2>{_use_over_time(results)}</html>"""


def _use_over_time(results: list[Result]) -> str:
    titles = [result.policy for result in results]
    figure = make_subplots(
        len(results), shared_xaxes=True, subplot_titles=titles, vertical_spacing=0.16 / len(results)
    )
    for row, result in enumerate(results, 1):
        names, use = [name.replace("_", " ") for name in result.use.series], list(result.use.series.values())
        figure.add_trace(
            Heatmap(x=result.use.times_s, y=names, z=use, coloraxis="coloraxis", name=""), row, 1
        )
    figure.update_xaxes(title="simulated time, s", row=len(results), col=1)
    figure.update_yaxes(autorange="reversed", dtick=1)
    figure.update_layout(
        template="simple_white",
        height=80 + 330 * len(results),
        margin={"t": 30},
        coloraxis={
            "cmin": 0,
            "cmax": 1,
            "colorscale": "Blues",
            "colorbar": {"tickformat": ".0%", "thickness": 12},
        },
    )
    return str(figure.to_html(full_html=False, config={"displaylogo": False}))
