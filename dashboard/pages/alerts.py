"""The list of alerts, with those that are firing first."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html
from django.db.models import F

from controlplane.access.actors import Actor
from controlplane.alerts import services as alerts
from controlplane.alerts.models import Alert
from controlplane.clusters import services as clusters
from dashboard import context
from dashboard.query import Query, query_value
from dashboard.tables import paginate, table
from dashboard.widgets import badge, card, format_time, heading, indicator, nowrap

REFRESH_MS = 5000
CONTEXT_S = 300
"""An alert links to its cluster's charts, with this much time before and after it."""


def layout(actor: Actor, query: Query) -> list[Any]:
    show_all = dcc.Link("Show every cluster's alerts", href="/alerts") if "cluster" in query else None
    return [
        heading(
            "Alerts", show_all, lead="An alert fires when a problem persists, and resolves when it ends."
        ),
        dcc.Interval(id="alerts-clock", interval=REFRESH_MS),
        dcc.Store(id="alerts-query", data=query),
        html.Div(_alerts_card(actor, query), id="alerts"),
    ]


@callback(
    Output("alerts", "children"),
    Input("alerts-clock", "n_intervals"),
    State("alerts-query", "data"),
    prevent_initial_call=True,
)
def refresh(_ticks: int, query: Query) -> html.Section:
    return _alerts_card(context.actor.get(), query)


def _alerts_card(actor: Actor, query: Query) -> html.Section:
    firing_first = alerts.every(actor).order_by(F("resolved_at").desc(nulls_first=True), "-id")
    if "cluster" in query:
        firing_first = firing_first.filter(cluster=clusters.get(actor, query_value(query, "cluster")))
    page, page_links = paginate(firing_first, query, "/alerts")
    columns = ["State", "Cluster", "Problem", "Began", "Resolved"]
    return card(
        "Firing, then resolved",
        table(columns, [_alert_row(alert) for alert in page], "No alert has fired."),
        page_links,
        note="Follow a start time to see the charts of that time.",
    )


def _alert_row(stored: Alert) -> list[Any]:
    alert = alerts.describe(stored)
    cluster_href = f"/clusters/{alert.cluster}"
    since = alert.started_at - CONTEXT_S
    until = (alert.resolved_at or alert.fired_at) + CONTEXT_S
    charts_href = f"{cluster_href}?since={since:.0f}&until={until:.0f}"
    return [
        indicator(alert.state, "bad" if alert.state == "firing" else "good", wrap=False),
        nowrap(dcc.Link(alert.cluster, href=cluster_href), " ", badge(alert.basis)),
        alert.summary,
        nowrap(dcc.Link(format_time(alert.started_at), href=charts_href)),
        nowrap(format_time(alert.resolved_at) if alert.resolved_at else "not yet"),
    ]
