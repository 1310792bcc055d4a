"""A cluster's overview: what limits it, and its figures, live or over a past range.

A live page is kept up to date in three ways. The socket pushes each second's figures (`cluster/push.py`).
The browser asks for `redraw_charts` when one new point is not enough. A timer runs `redraw_slow_panels`.
"""

from typing import Any

from dash import Input, Output, State, callback, ctx, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.schemas import ClusterStatus, NodeHistory
from dashboard import context
from dashboard.cluster import diagnosis, next_step
from dashboard.cluster.agent_setup import agent_setup_card
from dashboard.cluster.charts import PATH_SPLIT, PREDICTION_CHARTS, SMALL_CHARTS, TELEMETRY_CHARTS
from dashboard.cluster.events import events_in
from dashboard.cluster.flow_diagram import flow_diagram
from dashboard.cluster.header import CLUSTER_NAME, cluster_header
from dashboard.cluster.heat_maps import HEAT_MAPS, heat_map_height_px
from dashboard.cluster.load_and_faults import fault_list, load_and_faults_card
from dashboard.cluster.policy_switch import policy_switch
from dashboard.cluster.tiles import tiles
from dashboard.cluster.time_chart import ChartPoint, TimeChart, with_gaps
from dashboard.cluster.time_range import DEFAULT_WINDOW_S, ViewedRange, parse_time, range_picker, show_range
from dashboard.plots import Figure, empty_figure, graph
from dashboard.query import Query, parse_query
from dashboard.widgets import card, format_time, grid
from twin.specs.workload import Slo
from twin.telemetry.figures import Figures

SLOW_REFRESH_MS = 10_000
PREDICTION_STEP_S = 100
"""The twin predicts about once a minute. This leaves room for a late prediction before a line breaks."""

FLOW_HEIGHT_PX = 196
PATH_SPLIT_HEIGHT_PX = 176
SMALL_CHART_HEIGHT_PX = 140
PREDICTION_HEIGHT_PX = 130

FiguresById = dict[str, Figure]


def layout(actor: Actor, query: Query, cluster_name: str) -> list[Any]:
    cluster = clusters.get(actor, cluster_name)
    viewed = ViewedRange.from_query(query)
    status = telemetry.status_of(cluster)
    chart_figures = _chart_figures(actor, cluster, viewed)
    path_split = _chart_card(PATH_SPLIT, chart_figures, PATH_SPLIT_HEIGHT_PX)
    if viewed.live:
        summary = _live_summary(actor, cluster, status, path_split)
    else:
        summary = _past_summary(actor, cluster, viewed, path_split)

    small_charts = [_chart_card(chart, chart_figures, SMALL_CHART_HEIGHT_PX) for chart in SMALL_CHARTS]
    parts = [
        cluster_header(status, "Overview", range_picker(cluster_name, viewed)),
        *summary,
        grid(*small_charts, kind="quarters"),
        _heat_map_cards(actor, cluster, viewed),
        _predictions_card(actor, cluster, viewed),
    ]
    if viewed.live:
        parts += _update_triggers(cluster, viewed)
    if viewed.live and cluster.simulated:
        parts.append(load_and_faults_card(actor, cluster))
    return parts


def _live_summary(
    actor: Actor, cluster: Cluster, status: ClusterStatus, path_split: html.Section
) -> list[Any]:
    revision = cluster.policies.latest()
    is_operator = actor.may("operator")
    banner: list[Any] = [html.Div(diagnosis.live_banner(status), id="diagnosis")]
    if is_operator and cluster.serving:
        banner.append(dcc.Link(id="next-step", **next_step.link_props(status, cluster, revision.number)))

    parts: list[Any] = [html.Div(banner, className="banner")]
    if is_operator and not cluster.sources.exists():
        parts.append(agent_setup_card(actor, cluster))
    return [
        *parts,
        policy_switch(actor, revision, status),
        _tiles_row(cluster, status),
        grid(_flow_card(flow_diagram(status, status.nodes)), path_split),
    ]


def _past_summary(actor: Actor, cluster: Cluster, viewed: ViewedRange, path_split: html.Section) -> list[Any]:
    means = telemetry.status_between(actor, cluster.name, viewed.since, viewed.until)
    period = f"from {format_time(viewed.since)} to {format_time(viewed.until)}"
    return [
        html.Div(diagnosis.past_banner(means), id="diagnosis"),
        html.Small(f"The diagnosis, the figures below and the flow of KV are based on means {period}."),
        _tiles_row(cluster, means),
        grid(_flow_card(flow_diagram(means)), path_split),
    ]


def _tiles_row(cluster: Cluster, figures: Figures) -> html.Div:
    return html.Div(tiles(figures, Slo.model_validate(cluster.slo)), id="tiles")


def _flow_card(diagram: Figure) -> html.Section:
    drawing = graph(diagram, FLOW_HEIGHT_PX, static=True, id="flow")
    return card("Flow of KV", drawing, note="A band's width is its bandwidth. The pale track is line rate.")


def _chart_card(chart: TimeChart[Figures], figures: FiguresById, height_px: int) -> html.Section:
    return card(
        chart.title, chart.legend(), graph(figures[chart.id], height_px, id=chart.id), note=chart.note
    )


def _heat_map_cards(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> html.Div:
    history = telemetry.read_node_history(actor, cluster.name, viewed.since, viewed.until)
    figures = _heat_map_figures(history, viewed)
    height_px = heat_map_height_px(history)
    cards = [
        card(heat_map.title, graph(figures[heat_map.id], height_px, id=heat_map.id), note=heat_map.note)
        for heat_map in HEAT_MAPS
    ]
    return grid(*cards, kind="quarters")


def _predictions_card(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> html.Section:
    figures = _prediction_figures(actor, cluster, viewed)
    charts = [
        html.Div([html.H3(chart.title), graph(figures[chart.id], PREDICTION_HEIGHT_PX, id=chart.id)])
        for chart in PREDICTION_CHARTS
    ]
    shared_legend = PREDICTION_CHARTS[0].legend()
    return card(
        "The twin's predictions",
        shared_legend,
        grid(*charts, kind="thirds"),
        note="Each minute, the twin simulates the traffic of the last two minutes.",
    )


def _update_triggers(cluster: Cluster, viewed: ViewedRange) -> list[Any]:
    """Return the invisible elements that keep the page live. assets/live.js looks for the first."""
    socket_settings: dict[str, Any] = {"data-cluster": cluster.name}
    if viewed.duration_s <= DEFAULT_WINDOW_S:
        socket_settings["data-pushed-window-s"] = viewed.duration_s
    return [
        html.Data(id="live", **socket_settings),
        dcc.Store(id="redraw"),
        dcc.Interval(id="slow-clock", interval=SLOW_REFRESH_MS),
    ]


def _chart_figures(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> FiguresById:
    history = telemetry.read_history(actor, cluster.name, viewed.since, viewed.until)
    points = with_gaps([ChartPoint[Figures](point.at, point) for point in history.points], history.step_s)
    slo = Slo.model_validate(cluster.slo)
    events = events_in(actor, cluster, viewed)
    return {chart.id: chart.figure(points, viewed, slo, events) for chart in TELEMETRY_CHARTS}


def _heat_map_figures(history: NodeHistory, viewed: ViewedRange) -> FiguresById:
    return {heat_map.id: heat_map.figure(history, viewed) for heat_map in HEAT_MAPS}


def _prediction_figures(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> FiguresById:
    predictions = drift.history(actor, cluster.name, viewed.since, viewed.until)
    if predictions:
        points = with_gaps([ChartPoint(each.until, each) for each in predictions], PREDICTION_STEP_S)
        return {chart.id: chart.figure(points, viewed) for chart in PREDICTION_CHARTS}
    if cluster.serving:
        reason = "A prediction needs a minute of steady traffic."
    else:
        reason = "Declare the model and pools on the Topology tab."
    return {chart.id: empty_figure(reason) for chart in PREDICTION_CHARTS}


@callback(
    output={chart.id: Output(chart.id, "figure") for chart in TELEMETRY_CHARTS},
    inputs={
        "_asked_at": Input("redraw", "data"),
        "cluster_name": CLUSTER_NAME,
        "search": State("url", "search"),
    },
    prevent_initial_call=True,
)
def redraw_charts(_asked_at: float, cluster_name: str, search: str | None) -> FiguresById:
    """Draw the charts anew from history: for a new event, after a lost connection, or for a long window."""
    actor = context.actor.get()
    return _chart_figures(
        actor, clusters.get(actor, cluster_name), ViewedRange.from_query(parse_query(search))
    )


@callback(
    output={panel.id: Output(panel.id, "figure") for panel in (*HEAT_MAPS, *PREDICTION_CHARTS)},
    inputs={
        "_ticks": Input("slow-clock", "n_intervals"),
        "cluster_name": CLUSTER_NAME,
        "search": State("url", "search"),
    },
    prevent_initial_call=True,
)
def redraw_slow_panels(_ticks: int, cluster_name: str, search: str | None) -> FiguresById:
    """Draw the heat maps, the predictions and the list of faults, none of which is pushed."""
    actor = context.actor.get()
    cluster = clusters.get(actor, cluster_name)
    viewed = ViewedRange.from_query(parse_query(search))
    if cluster.simulated:
        set_props("faults", {"children": fault_list(actor, cluster)})
    history = telemetry.read_node_history(actor, cluster_name, viewed.since, viewed.until)
    return _heat_map_figures(history, viewed) | _prediction_figures(actor, cluster, viewed)


@callback(
    inputs={
        "_relayouts": [Input(chart.id, "relayoutData") for chart in TELEMETRY_CHARTS],
        "cluster_name": CLUSTER_NAME,
    },
    prevent_initial_call=True,
)
def zoom(_relayouts: list[Any], cluster_name: str) -> None:
    """Show on every chart the range that the user has dragged across one of them."""
    relayout = ctx.triggered[0]["value"] or {}
    if "xaxis.range[0]" in relayout:
        show_range(
            cluster_name, parse_time(relayout["xaxis.range[0]"]), parse_time(relayout["xaxis.range[1]"])
        )
