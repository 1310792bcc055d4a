"""A cluster's overview: what limits it, and its figures, live or over a past range.

A live page is kept up to date in three ways. The socket pushes each second's figures (`cluster/push.py`).
The browser asks for `redraw_charts` when one new point is not enough. A timer runs `redraw_slow_panels`.
"""

from collections.abc import Sequence
from typing import Any

from dash import Input, State, callback, ctx, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.schemas import ClusterStatus
from dashboard import context
from dashboard.cluster import diagnosis, next_step
from dashboard.cluster.agent_setup import agent_setup_card, needs_setup
from dashboard.cluster.chart_points import ChartPoint, history_points, with_gaps
from dashboard.cluster.charts import CHART_IDS, PREDICTION_CHARTS, Chart, OverviewCharts, charts_of
from dashboard.cluster.class_panels import CLASSES_NOTE, class_table
from dashboard.cluster.events import events_in
from dashboard.cluster.flow_diagram import flow_diagram
from dashboard.cluster.header import CLUSTER_NAME, cluster_header
from dashboard.cluster.heat_maps import heat_map_height_px, heat_maps_of, no_data_legend
from dashboard.cluster.live_regions import unless_deleted
from dashboard.cluster.load_and_faults import load_and_faults_card
from dashboard.cluster.panel_set import PanelSet
from dashboard.cluster.policy_switch import policy_switch
from dashboard.cluster.tiles import tiles
from dashboard.cluster.time_range import DEFAULT_WINDOW_S, ViewedRange, parse_time, range_picker, show_range
from dashboard.cluster.timeline import timeline_card
from dashboard.plots import Figure, empty_figure, graph, plot_card, time_graph
from dashboard.query import Query, parse_query
from dashboard.widgets import capitalised, card, format_time, grid
from twin.analysis.observation import MIN_REQUESTS
from twin.specs.workload import Slo
from twin.telemetry.cluster_state import DiagnosedFigures
from twin.telemetry.shape import ClusterShape
from twin.telemetry.views import NodeView

SLOW_REFRESH_MS = 10_000
PREDICTION_STEP_S = 100
"""The twin predicts about once a minute. This leaves room for a late prediction before a line breaks."""

FLOW_HEIGHT_PX = 196
LARGE_CHART_HEIGHT_PX = 178
SMALL_CHART_HEIGHT_PX = 150
PREDICTION_HEIGHT_PX = 140

FiguresById = dict[str, Figure]
DRAWN_PANELS = State("drawn-panels", "value")


def layout(actor: Actor, query: Query, cluster_name: str) -> list[Any]:
    cluster = clusters.get(actor, cluster_name)
    viewed = ViewedRange.from_query(query)
    status = telemetry.status_of(cluster)
    parts: list[Any] = [cluster_header(status, "Overview", range_picker(cluster_name, viewed))]
    if viewed.live:
        parts += _live_summary(actor, cluster, status)
        parts.append(_tiles(status, cluster))
        panels = _panels(actor, cluster, viewed, status, status.nodes)
    else:
        means = telemetry.status_between(actor, cluster.name, viewed.since, viewed.until)
        parts += [html.Div(diagnosis.past_banner(means, query), id="diagnosis"), _means_note(viewed)]
        parts.append(_tiles(means, cluster))
        panels = _panels(actor, cluster, viewed, means)
    parts.append(timeline_card(actor, cluster, viewed))
    if viewed.live:
        parts += _controls(actor, cluster, status)
    parts += [html.Div(panels, id="panels", className="page"), _predictions_card(actor, cluster, viewed)]
    if viewed.live:
        parts += _update_triggers(cluster, viewed)
    return parts


def _live_summary(actor: Actor, cluster: Cluster, status: ClusterStatus) -> list[Any]:
    revision = cluster.policies.latest()
    is_operator = actor.may("operator")
    banner: list[Any] = [html.Div(diagnosis.live_banner(status), id="diagnosis")]
    if is_operator and cluster.serving:
        banner.append(dcc.Link(id="next-step", **next_step.link_props(status, cluster, revision.number)))

    parts: list[Any] = [html.Div(banner, className="banner")]
    if is_operator and needs_setup(cluster):
        parts.append(html.Div(agent_setup_card(actor, cluster), id="agent-card"))
    return parts


def _tiles(figures: DiagnosedFigures, cluster: Cluster) -> html.Div:
    return html.Div(tiles(figures, Slo.model_validate(cluster.slo)), id="tiles")


def _controls(actor: Actor, cluster: Cluster, status: ClusterStatus) -> list[Any]:
    """Return the controls, which stand right above the charts that show their effect."""
    controls: list[Any] = [policy_switch(actor, cluster, cluster.policies.latest(), status)]
    if cluster.simulated:
        controls.append(load_and_faults_card(actor, cluster))
    return controls


def _means_note(viewed: ViewedRange) -> html.Small:
    period = f"from {format_time(viewed.since)} to {format_time(viewed.until)}"
    return html.Small(f"Each figure that is not drawn over time is a mean {period}.")


def _panels(
    actor: Actor,
    cluster: Cluster,
    viewed: ViewedRange,
    figures: DiagnosedFigures,
    nodes: Sequence[NodeView] = (),
) -> list[Any]:
    """Return the part of the page that depends on the cluster's pools, its store and its classes."""
    panels = PanelSet.of(figures)
    charts = charts_of(panels)
    chart_figures = _chart_figures(actor, cluster, viewed, charts)

    def cards(group: list[Chart], height_px: int) -> list[html.Section]:
        return [_chart_card(chart, chart_figures[chart.id], height_px) for chart in group]

    parts: list[Any] = [html.Data(id="drawn-panels", value=panels.key)]
    if panels.classes:
        classes_card = card("Classes", html.Div(class_table(figures), id="classes"), note=CLASSES_NOTE)
        parts += [classes_card, grid(*cards(charts.of_classes, SMALL_CHART_HEIGHT_PX), kind="thirds")]
    large_cards = cards(charts.large, LARGE_CHART_HEIGHT_PX)
    if figures.shape.has_read_paths:
        large_cards.insert(0, _flow_card(flow_diagram(figures, nodes), figures.shape))
    return [
        *parts,
        grid(*large_cards),
        grid(*cards(charts.small, SMALL_CHART_HEIGHT_PX), kind="quarters"),
        _heat_map_cards(actor, cluster, viewed, figures.shape),
    ]


def _flow_card(diagram: Figure, shape: ClusterShape) -> html.Section:
    drawing = graph(diagram, FLOW_HEIGHT_PX, static=True, id="flow")
    title = "Flow of KV to prefill" if "colocated" in shape.roles else "Flow of KV"
    return plot_card(title, drawing, note="A band's width is its bandwidth. The pale track is line rate.")


def _chart_card(chart: Chart, figure: Figure, height_px: int) -> html.Section:
    return plot_card(chart.title, chart.legend(), time_graph(figure, height_px, chart.id), note=chart.note)


def _heat_map_cards(actor: Actor, cluster: Cluster, viewed: ViewedRange, shape: ClusterShape) -> html.Div:
    history = telemetry.read_node_history(actor, cluster.name, viewed.since, viewed.until)
    height_px = heat_map_height_px(history)
    cards = [
        plot_card(
            heat_map.title,
            no_data_legend(),
            time_graph(heat_map.figure(history, viewed), height_px, heat_map.id, hatched=True),
            note=heat_map.note,
        )
        for heat_map in heat_maps_of(shape)
    ]
    return grid(*cards, kind="quarters")


def _predictions_card(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> html.Section:
    title = "The twin's predictions"
    if not cluster.serving:
        link = dcc.Link("Declare them in the description.", href=f"/clusters/{cluster.name}/topology")
        return card(title, html.P(f"{drift.what_a_prediction_needs(cluster)}."), link, id="predictions")
    figures = _prediction_figures(actor, cluster, viewed)
    charts = [
        html.Div([html.H3(chart.title), time_graph(figures[chart.id], PREDICTION_HEIGHT_PX, chart.id)])
        for chart in PREDICTION_CHARTS
    ]
    shared_legend = PREDICTION_CHARTS[0].legend()
    return plot_card(
        title,
        html.P(_pause_text(cluster), id="predictions-pause", className="warning"),
        shared_legend,
        grid(*charts, kind="thirds"),
        note="Each minute, the twin simulates the traffic of the last two minutes.",
        id="predictions",
    )


def _pause_text(cluster: Cluster) -> str | None:
    reason = drift.why_paused(cluster)
    return f"{capitalised(reason).removesuffix('.')}." if reason else None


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


def _chart_figures(
    actor: Actor, cluster: Cluster, viewed: ViewedRange, charts: OverviewCharts
) -> FiguresById:
    history = telemetry.read_history(actor, cluster.name, viewed.since, viewed.until)
    points = history_points(history)
    slo = Slo.model_validate(cluster.slo)
    events = events_in(actor, cluster, viewed)
    return {chart.id: chart.figure(points, viewed, slo, events) for chart in charts.every}


def _prediction_figures(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> FiguresById:
    predictions = drift.history(actor, cluster.name, viewed.since, viewed.until)
    if predictions:
        points = with_gaps([ChartPoint(each.until, each) for each in predictions], PREDICTION_STEP_S)
        return {chart.id: chart.figure(points, viewed) for chart in PREDICTION_CHARTS}
    reason = f"A prediction needs a minute of steady traffic,<br>with at least {MIN_REQUESTS} requests."
    return {chart.id: empty_figure(reason) for chart in PREDICTION_CHARTS}


def _draw(figures: FiguresById) -> None:
    """Put figures into their graphs. A callback's outputs could not, since not every page has every graph."""
    for graph_id, figure in figures.items():
        set_props(graph_id, {"figure": figure})


@callback(
    inputs={
        "_asked_at": Input("redraw", "data"),
        "cluster_name": CLUSTER_NAME,
        "search": State("url", "search"),
        "drawn_panels": DRAWN_PANELS,
    },
    prevent_initial_call=True,
)
def redraw_charts(_asked_at: float, cluster_name: str, search: str | None, drawn_panels: str) -> None:
    """Draw the charts anew from history: for a new event, after a lost connection, or for a long window.

    If the cluster has gained or lost a pool, a store or a class, the panels themselves are made anew.
    """
    actor = context.actor.get()
    with unless_deleted():
        cluster = clusters.get(actor, cluster_name)
    viewed = ViewedRange.from_query(parse_query(search))
    status = telemetry.status_of(cluster)
    panels = PanelSet.of(status)
    if panels.key == drawn_panels:
        _draw(_chart_figures(actor, cluster, viewed, charts_of(panels)))
    else:
        set_props("panels", {"children": _panels(actor, cluster, viewed, status, status.nodes)})


@callback(
    inputs={
        "_ticks": Input("slow-clock", "n_intervals"),
        "cluster_name": CLUSTER_NAME,
        "search": State("url", "search"),
        "drawn_panels": DRAWN_PANELS,
    },
    prevent_initial_call=True,
)
def redraw_slow_panels(_ticks: int, cluster_name: str, search: str | None, drawn_panels: str) -> None:
    """Draw the heat maps and the predictions, which are not pushed."""
    actor = context.actor.get()
    with unless_deleted():
        cluster = clusters.get(actor, cluster_name)
    viewed = ViewedRange.from_query(parse_query(search))
    if cluster.serving:
        _draw(_prediction_figures(actor, cluster, viewed))
        set_props("predictions-pause", {"children": _pause_text(cluster)})
    status = telemetry.status_of(cluster)
    if PanelSet.of(status).key == drawn_panels:
        history = telemetry.read_node_history(actor, cluster_name, viewed.since, viewed.until)
        _draw({each.id: each.figure(history, viewed) for each in heat_maps_of(status.shape)})


@callback(
    inputs={
        "_relayouts": [Input(chart_id, "relayoutData", allow_optional=True) for chart_id in CHART_IDS],
        "cluster_name": CLUSTER_NAME,
    },
    prevent_initial_call=True,
)
def zoom(_relayouts: list[Any], cluster_name: str) -> None:
    """Show on every chart the range that the user has dragged across one of them."""
    relayout = (ctx.triggered[0]["value"] if ctx.triggered else None) or {}
    if "xaxis.range[0]" in relayout:
        show_range(
            cluster_name, parse_time(relayout["xaxis.range[0]"]), parse_time(relayout["xaxis.range[1]"])
        )
