"""One cluster: what limits it, and its figures, live or over a past range."""

from typing import Any
from urllib.parse import parse_qs

from dash import Input, Output, State, callback, ctx, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift
from controlplane.telemetry import services as telemetry
from dashboard import context
from dashboard.cluster import controls, heat, joining, panels, policy_switch
from dashboard.cluster.charts import CHARTS, PREDICTED, with_gaps
from dashboard.cluster.flow import flow
from dashboard.cluster.frame import frame
from dashboard.cluster.marks import marks_of
from dashboard.cluster.span import PUSHED_S, Span, parse_time, picker, show
from dashboard.context import Query
from dashboard.plots import Figure, blank, graph
from dashboard.widgets import card, grid, moment
from twin.schema import merged
from twin.specs.workload import Slo

_SLOW = [chart.id for chart in PREDICTED] + [f"heat-{figure}" for figure in heat.MAPS]
_PAGE = State("cluster", "value"), State("url", "search")


def layout(actor: Actor, query: Query, name: str) -> list[Any]:
    cluster, span = clusters.get(actor, name), Span.of(query)
    now, revision = telemetry.status_of(cluster), cluster.policies.latest()
    status = now if span.live else telemetry.over(actor, name, span.since, span.until)
    step = dcc.Link(id="next-step", **panels.next_step(now, cluster))
    charts = [
        card(chart.title, chart.legend(), graph(figure, 140 if at else 176, id=chart.id), note=chart.meaning)
        for at, (chart, figure) in enumerate(zip(CHARTS, _charts(actor, cluster, span), strict=True))
    ]
    slow, height = _slow_figures(actor, cluster, span)
    when = "now" if span.live else f"means from {moment(span.since)} to {moment(span.until)}"
    return [
        frame(now, "", picker(name, span)),
        html.Data(id="live", value=f"{name} {span.seconds if span.seconds <= PUSHED_S else 0}")
        if span.live
        else None,
        dcc.Store(id="redraw"),
        dcc.Interval(id="slow", interval=10_000, disabled=not span.live),
        html.Div(
            [
                html.Div(panels.verdict(status), id="diagnosis"),
                step if span.live and cluster.serving and actor.may("operator") else None,
            ],
            className="lead",
        ),
        joining.layout(actor, cluster) if not cluster.sources.exists() and actor.may("operator") else None,
        policy_switch.layout(actor, revision, now) if span.live else None,
        html.Div(panels.tiles(status, Slo.model_validate(cluster.slo)), id="tiles"),
        grid(
            card(
                "Flow of KV",
                graph(flow(status), 196, static=True, id="flow"),
                note=f"widths are bandwidth, {when}",
            ),
            charts[0],
        ),
        grid(*charts[1:], kind="quarters"),
        grid(
            *(
                card(title, graph(slow[f"heat-{key}"], height, id=f"heat-{key}"), note=unit)
                for key, (title, unit) in heat.MAPS.items()
            ),
            kind="quarters",
        ),
        card(
            "Predicted beside reported",
            PREDICTED[0].legend(),
            grid(
                *(
                    html.Div([html.H3(chart.title), graph(slow[chart.id], 130, id=chart.id)])
                    for chart in PREDICTED
                ),
                kind="thirds",
            ),
            note="each minute, the twin predicts the last two from their traffic",
        ),
        controls.layout(actor, cluster) if cluster.simulated and span.live else None,
    ]


def _charts(actor: Actor, cluster: Cluster, span: Span) -> list[Figure]:
    history = telemetry.telemetry(actor, cluster.name, span.since, span.until)
    points, slo = with_gaps(history["points"], history["step_s"]), Slo.model_validate(cluster.slo)
    marks = marks_of(actor, cluster, span.since, span.until)
    return [chart.figure(points, span, slo, marks, labelled=not at) for at, chart in enumerate(CHARTS)]


def _slow_figures(actor: Actor, cluster: Cluster, span: Span) -> tuple[dict[str, Figure], int]:
    """By id, with the heat maps' height."""
    frames = telemetry.by_node(actor, cluster.name, span.since, span.until)
    figures = {f"heat-{key}": heat.heat_map(frames, key, span) for key in heat.MAPS}
    points = with_gaps(
        [each | {"at": each["until"]} for each in drift.history(actor, cluster.name, span.since, span.until)],
        100,
    )
    why = (
        "No prediction yet: each needs a steady minute."
        if cluster.serving
        else "Declare its model and sides, under Topology."
    )
    for chart in PREDICTED:
        figure = chart.figure(points, span, Slo(), []) if points else blank(why)
        figures[chart.id] = figure | {
            "data": [
                merged(line, {"mode": "lines+markers", "marker": {"size": 4}}) for line in figure["data"]
            ]
        }
    return figures, heat.height_of(frames)


def _asked(name: str, search: str | None) -> tuple[Actor, Cluster, Span]:
    actor = context.actor.get()
    return actor, clusters.get(actor, name), Span.of(parse_qs((search or "").lstrip("?")))


@callback(
    [Output(chart.id, "figure") for chart in CHARTS],
    Input("redraw", "data"),
    *_PAGE,
    prevent_initial_call=True,
)
def redraw(_: float, name: str, search: str | None) -> list[Figure]:
    """For a new mark, for what the page missed while it was cut off, and for ranges that are not pushed."""
    return _charts(*_asked(name, search))


@callback(
    [Output(each, "figure") for each in _SLOW],
    Input("slow", "n_intervals"),
    *_PAGE,
    prevent_initial_call=True,
)
def redraw_slow(_: int, name: str, search: str | None) -> list[Figure]:
    actor, cluster, span = _asked(name, search)
    figures = _slow_figures(actor, cluster, span)[0]
    if cluster.simulated:
        set_props("faults", {"children": controls.in_force(actor, cluster)})
    return [figures[each] for each in _SLOW]


@callback(
    [Input(chart.id, "relayoutData") for chart in CHARTS],
    State("cluster", "value"),
    prevent_initial_call=True,
)
def zoom(*values: Any) -> None:
    """Dragging across any chart shows that range on all of them."""
    if "xaxis.range[0]" in (dragged := ctx.triggered[0]["value"] or {}):
        show(f"/clusters/{values[-1]}", *(parse_time(dragged[f"xaxis.range[{end}]"]) for end in (0, 1)))
