"""The front page: every cluster, with its health, latency, path split and alerts."""

from collections import Counter
from typing import Any

from dash import Input, Output, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.alerts.services import firing
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.telemetry.schemas import ClusterStatus
from controlplane.telemetry.services import status_of
from dashboard import context
from dashboard.cluster import diagnosis
from dashboard.cluster.agent_setup import agent_command
from dashboard.cluster.class_panels import latency_cell
from dashboard.cluster.path_split import bytes_per_s_by_path, split_bar, split_legend
from dashboard.cluster.policy_switch import preset_shown
from dashboard.cluster.tiles import whole_ttft_s
from dashboard.plots import empty_figure, graph
from dashboard.query import Query
from dashboard.tables import Column, NumericColumn, table
from dashboard.widgets import badge, card, copyable, empty_state, heading, indicator, nowrap
from twin.specs.roles import ROLES
from twin.specs.workload import Slo
from twin.units import UNKNOWN, per_second

REFRESH_MS = 3000
COLUMNS: list[Column] = [
    "Cluster",
    "",
    "Health",
    "TTFT",
    "TPOT",
    NumericColumn("Requests/s"),
    "Path split",
    "Policy",
    "Alerts",
]


def layout(actor: Actor, query: Query) -> list[Any]:
    add_link = dcc.Link("Add a cluster", href="/new", className="button") if actor.may("operator") else None
    # A hidden graph makes the browser fetch Plotly now, so that a cluster's overview opens sooner.
    plotly_preload = html.Div(graph(empty_figure(""), height_px=10), hidden=True)
    return [
        heading("Fleet", add_link),
        dcc.Interval(id="fleet-clock", interval=REFRESH_MS),
        html.Div(_cluster_list(actor), id="fleet"),
        plotly_preload,
    ]


@callback(Output("fleet", "children"), Input("fleet-clock", "n_intervals"), prevent_initial_call=True)
def refresh(_ticks: int) -> html.Section | html.Div:
    return _cluster_list(context.actor.get())


def _cluster_list(actor: Actor) -> html.Section | html.Div:
    firing_by_cluster = Counter(firing().values_list("cluster", flat=True))
    statuses = {cluster: status_of(cluster) for cluster in clusters.every(actor)}
    rows = [
        _cluster_row(cluster, status, firing_by_cluster[cluster.pk]) for cluster, status in statuses.items()
    ]
    if not rows:
        return _getting_started()
    note = "TTFT is the time to the first token. TPOT is the time per output token after it."
    shapes = [status.shape for status in statuses.values() if status.shape.has_read_paths]
    reading_roles = [role for role in ROLES if any(role in shape.roles for shape in shapes)]
    legend = split_legend(reading_roles) if reading_roles else None
    return card("Clusters", table(COLUMNS, rows), legend, note=note)


def _getting_started() -> html.Div:
    return empty_state(
        "There are no clusters yet",
        html.P("Add a cluster, or let its first agent create it. For that, make a token on the server:"),
        copyable("twinpath token create fleet --role agent"),
        html.P("Then run this on each GPU host, with that token. Add --role unless it is colocated:"),
        copyable(agent_command("fleet")),
    )


def _cluster_row(cluster: Cluster, status: ClusterStatus, firing_count: int) -> list[Any]:
    slo = Slo.model_validate(cluster.slo)
    return [
        dcc.Link(cluster.name, href=f"/clusters/{cluster.name}", className="name"),
        nowrap(badge(status.basis), " ", badge(status.mode)),
        indicator(diagnosis.headline_of(status), diagnosis.tone_of(status.diagnosis)),
        *_latency_cells(status, slo),
        per_second(status.requests_per_s),
        _path_split_cell(status),
        nowrap(preset_shown(cluster, cluster.policies.latest(), status)),
        _alerts_cell(cluster, firing_count),
    ]


def _latency_cells(status: ClusterStatus, slo: Slo) -> list[Any]:
    """Return the cells for TTFT and TPOT. Each has a line for every class, if classes report latencies."""
    classes = status.reported_classes
    if not (status.has_ttft_by_class or status.has_tpot_by_class):
        ttft = whole_ttft_s(status, status.shape)
        return [latency_cell(ttft, slo, slo.ttft_s), latency_cell(status.tpot_s, slo, slo.tpot_s)]
    ttft_lines = []
    tpot_lines = []
    for name, each in classes.items():
        ttft_lines.append(
            html.Div(nowrap(latency_cell(each.ttft_s, each.slo, each.slo.ttft_s), " ", html.Small(name)))
        )
        tpot_lines.append(html.Div(latency_cell(each.tpot_s, each.slo, each.slo.tpot_s)))
    return [ttft_lines, tpot_lines]


def _path_split_cell(status: ClusterStatus) -> html.Div | html.Small | str:
    shape = status.shape
    if shape.has_read_paths:
        return split_bar(bytes_per_s_by_path(status, shape.roles))
    if status.at is None:
        return UNKNOWN
    return html.Small("one path" if shape.has_store else "no store")


def _alerts_cell(cluster: Cluster, firing_count: int) -> dcc.Link | str:
    if not firing_count:
        return "none"
    return dcc.Link(
        indicator(f"{firing_count} firing", "bad", wrap=False), href=f"/alerts?cluster={cluster.name}"
    )
