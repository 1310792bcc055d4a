"""The list of alerts, with those that are firing first, and the destinations that they are sent to."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html
from django.db.models import F

from controlplane.access.actors import Actor
from controlplane.alerts import outbox
from controlplane.alerts import services as alerts
from controlplane.alerts.models import Alert
from controlplane.alerts.schemas import AlertDetail
from controlplane.clusters import services as clusters
from dashboard import context
from dashboard.query import Query, query_value
from dashboard.tables import paginate, table
from dashboard.widgets import badge, card, format_time, heading, indicator, nowrap, stack

REFRESH_MS = 5000


def layout(actor: Actor, query: Query) -> list[Any]:
    show_all = dcc.Link("Show every cluster's alerts", href="/alerts") if "cluster" in query else None
    return [
        heading(
            "Alerts", show_all, lead="An alert fires when a problem persists, and resolves when it ends."
        ),
        dcc.Interval(id="alerts-clock", interval=REFRESH_MS),
        dcc.Store(id="alerts-query", data=query),
        html.Div(_cards(actor, query), id="alerts"),
    ]


@callback(
    Output("alerts", "children"),
    Input("alerts-clock", "n_intervals"),
    State("alerts-query", "data"),
    prevent_initial_call=True,
)
def refresh(_ticks: int, query: Query) -> html.Div:
    return _cards(context.actor.get(), query)


def _cards(actor: Actor, query: Query) -> html.Div:
    """Return the alerts and the destinations. The destinations come first while one of them fails."""
    healths = outbox.health(actor)
    if any(health.failing_since for health in healths):
        return stack(_destinations_card(healths), _alerts_card(actor, query))
    return stack(_alerts_card(actor, query), _destinations_card(healths))


def _destinations_card(healths: list[outbox.DestinationHealth]) -> html.Section:
    rows = [
        [nowrap(health.name), _delivery_state(health), health.waiting, _last_delivery(health)]
        for health in healths
    ]
    if_empty = "Alerts are sent nowhere. Set TWINPATH_ALERTMANAGER_URL or TWINPATH_NOTIFY_URLS."
    return card(
        "Destinations",
        table(["Destination", "State", "Alerts waiting", "Last reached"], rows, if_empty),
        note="The command “twinpath alerts test” sends a test alert to each." if healths else "",
    )


def _delivery_state(health: outbox.DestinationHealth) -> html.Span:
    if health.failing_since:
        return indicator(f"failing since {format_time(health.failing_since)}: {health.error}", "bad")
    if health.delivered_at:
        return indicator("working", "good")
    return html.Span("nothing sent yet")


def _last_delivery(health: outbox.DestinationHealth) -> html.Span:
    return nowrap(format_time(health.delivered_at) if health.delivered_at else "never")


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
        note="Follow a start time to see the incident, with its charts.",
    )


def _alert_row(stored: Alert) -> list[Any]:
    alert = alerts.describe(stored)
    return [
        _state(alert),
        nowrap(dcc.Link(alert.cluster, href=f"/clusters/{alert.cluster}"), " ", badge(alert.basis)),
        _problem(alert),
        nowrap(dcc.Link(format_time(alert.started_at), href=alerts.incident_href(stored))),
        nowrap(format_time(alert.resolved_at) if alert.resolved_at else "not yet"),
    ]


def _state(alert: AlertDetail) -> html.Span:
    return indicator(alert.state, "bad" if alert.state == "firing" else "good", wrap=False)


def _problem(alert: AlertDetail) -> list[Any]:
    if alert.state == "resolved":
        return [html.Small("At its worst: "), alert.summary]
    if alert.cleared_at:
        return [html.Small(f"Not seen since {format_time(alert.cleared_at)}: "), alert.summary]
    return [alert.summary]
