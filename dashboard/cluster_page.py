"""One cluster: what limits it, its figures over the last five minutes, and its policy."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.telemetry import services as telemetry
from dashboard import context, policy_switch
from dashboard.charts import CHARTS, Chart, with_gaps
from dashboard.panels import panels
from twin.specs.workload import Slo


def layout(actor: Actor, name: str) -> html.Main:
    cluster = clusters.get(actor, name)
    status, slo = telemetry.status_of(cluster), Slo.model_validate(cluster.slo)
    live = {key: html.Div(children, id=key) for key, children in panels(status, slo).items()}
    badges = [html.Span(status[key], id=key, className=f"badge {status[key]}") for key in ("basis", "mode")]
    title = html.Div([html.H1(name), *badges, html.Span(id="connection", role="status")], className="title")
    figures = _figures(actor, name)
    return html.Main(
        [
            html.Data(id="cluster", value=name),
            dcc.Store(id="reconnected"),
            html.Div(
                [title, policy_switch.layout(actor, cluster.policies.latest(), status)], className="heading"
            ),
            live["diagnosis"],
            live["tiles"],
            html.Div(
                [_card(chart, figure) for chart, figure in zip(CHARTS, figures, strict=True)],
                className="charts",
            ),
            html.Div([live["nodes"], live["instances"]], className="tables"),
            *_differences(actor, name),
            html.Footer("Times are UTC. A dash means unknown. NIC figures count all traffic, not only KV."),
        ]
    )


def _card(chart: Chart, figure: dict[str, Any]) -> html.Section:
    graph = dcc.Graph(id=chart.id, figure=figure, config={"displayModeBar": False}, style={"height": "180px"})
    return html.Section([html.H3(chart.title), html.Small(chart.meaning), graph])


def _figures(actor: Actor, name: str) -> list[dict[str, Any]]:
    history, slo = telemetry.telemetry(actor, name), Slo.model_validate(clusters.get(actor, name).slo)
    points = with_gaps(history["points"], history["step_s"])
    return [chart.figure(points, slo) for chart in CHARTS]


def _differences(actor: Actor, name: str) -> list[html.Details]:
    lines = telemetry.inventory(actor, name)["differences"]
    summary = html.Summary(f"Differences between the declared and the found topology: {len(lines)}")
    return [html.Details([summary, html.Ul([html.Li(line) for line in lines[:100]])])] if lines else []


@callback(
    [Output(chart.id, "figure") for chart in CHARTS],
    Input("reconnected", "data"),
    State("cluster", "value"),
    prevent_initial_call=True,
)
def redraw(_: float, name: str) -> list[dict[str, Any]]:
    """Fills in what the page missed while it was cut off."""
    return _figures(context.actor.get(), name)
