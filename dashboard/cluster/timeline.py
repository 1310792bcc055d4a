"""The timeline of a cluster's incidents, changes and injected faults. Each entry opens its own time range."""

import math
import time
from typing import Any, Literal, NamedTuple

from dash import Input, Output, State, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.incidents import services as incidents
from controlplane.incidents.links import range_href
from controlplane.incidents.models import Incident
from controlplane.telemetry.history import DAY_S
from dashboard import context
from dashboard.cluster.change_sentences import changes_in
from dashboard.cluster.events import faults_in
from dashboard.cluster.header import CLUSTER_NAME
from dashboard.cluster.live_regions import unless_deleted
from dashboard.cluster.time_range import ViewedRange
from dashboard.query import parse_query
from dashboard.widgets import card, format_time
from twin.units import seconds

REFRESH_MS = 3000
LIVE_LIST_S = DAY_S
"""A live page lists at least this much of the past, since whoever is paged arrives after the fact."""
BEGINS_WITH_EVENT_S = 15
"""An incident that starts this close to a change or a fault is taken to be about it."""
MAX_INCIDENTS = 60
ENTRIES_SHOWN = 3
"""The list folds away the entries after these."""

Kind = Literal["incident", "change", "fault"]
LANE_TITLES: dict[Kind, str] = {"incident": "Incidents", "change": "Changes", "fault": "Faults"}


class TimelineEntry(NamedTuple):
    kind: Kind
    at: float
    until: float
    """An instant ends when it begins, and what still lasts ends at infinity."""
    text: str
    href: str
    is_alarming: bool = False

    @property
    def duration_text(self) -> str:
        if self.until == self.at:
            return ""
        return "ongoing" if self.until > time.time() else seconds(max(1, round(self.until - self.at)))


def timeline_card(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> html.Section:
    clock = dcc.Interval(id="timeline-clock", interval=REFRESH_MS, disabled=not viewed.live)
    content = html.Div(_timeline(actor, cluster, viewed), id="timeline")
    return card("Timeline", content, clock, note="Follow an entry to see its time. Times are in UTC.")


@callback(
    Output("timeline", "children"),
    Input("timeline-clock", "n_intervals"),
    CLUSTER_NAME,
    State("url", "search"),
    prevent_initial_call=True,
)
def refresh(_ticks: int, cluster_name: str, search: str | None) -> list[Any]:
    actor = context.actor.get()
    with unless_deleted():
        cluster = clusters.get(actor, cluster_name)
    return _timeline(actor, cluster, ViewedRange.from_query(parse_query(search)))


def _timeline(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> list[Any]:
    listed = viewed._replace(since=min(viewed.since, viewed.until - LIVE_LIST_S)) if viewed.live else viewed
    entries = _entries(actor, cluster, listed)
    if not entries:
        period = "in this time range" if listed == viewed else "in the last day"
        return [html.Small(f"There was no incident, change or fault {period}.")]
    in_view = [entry for entry in entries if entry.until >= viewed.since]
    return [_lanes(in_view, viewed), _list(entries)]


def _entries(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> list[TimelineEntry]:
    """Return the entries of a range: those that still last, and then the others, each newest first."""
    stored = list(incidents.between(cluster, viewed.since, viewed.until).order_by("-seen_at")[:MAX_INCIDENTS])
    entries = [_incident_entry(cluster, incident) for incident in stored]
    for at, sentence in changes_in(actor, cluster, viewed):
        entries.append(TimelineEntry("change", at, at, sentence, _event_href(cluster, at, at, stored)))
    for fault in faults_in(cluster, viewed):
        until = fault.until or fault.at
        href = _event_href(cluster, fault.at, until, stored)
        entries.append(TimelineEntry("fault", fault.at, until, f"Injected: {fault.label}.", href))
    now = time.time()
    return sorted(entries, key=lambda entry: (entry.until > now, entry.at), reverse=True)


def _incident_entry(cluster: Cluster, stored: Incident) -> TimelineEntry:
    incident = incidents.describe(stored)
    return TimelineEntry(
        kind="incident",
        at=incident.started_at,
        until=incident.ended_at or math.inf,
        text=incident.diagnosis.summary,
        href=range_href(cluster.name, incident.started_at, incident.ended_at, incident.id),
        is_alarming=incident.diagnosis.cause not in ("unknown", "recovering"),
    )


def _event_href(cluster: Cluster, at: float, until: float, stored: list[Incident]) -> str:
    """Return a link that tells of the incident which began with an event, and not of a neighbouring one."""
    alongside = [each for each in stored if abs(each.started_at - at) <= BEGINS_WITH_EVENT_S]
    nearest = min(alongside, key=lambda each: abs(each.started_at - at), default=None)
    return range_href(cluster.name, at, until, nearest.pk if nearest else None)


def _lanes(entries: list[TimelineEntry], viewed: ViewedRange) -> html.Div:
    cells: list[Any] = []
    for kind, title in LANE_TITLES.items():
        # The shorter bars come later, so that they lie on top of the longer ones.
        of_kind = sorted(
            (each for each in entries if each.kind == kind), key=lambda each: each.at - each.until
        )
        if of_kind:
            cells += [html.Small(title), html.Div([_bar(each, viewed) for each in of_kind], className="lane")]
    if cells:
        ends = [
            html.Small(format_time(viewed.since)),
            html.Small("now" if viewed.live else format_time(viewed.until)),
        ]
        cells += [html.Span(), html.Div(ends, className="ends")]
    return html.Div(cells, className="lanes")


def _bar(entry: TimelineEntry, viewed: ViewedRange) -> dcc.Link:
    length_s = viewed.until - viewed.since
    left = (max(entry.at, viewed.since) - viewed.since) / length_s
    right = (min(entry.until, viewed.until) - viewed.since) / length_s
    return dcc.Link(
        "",
        href=entry.href,
        title=f"{format_time(entry.at)}: {entry.text}",
        className=f"bar {_classes(entry)}",
        style={"--left": f"{left:.2%}", "--width": f"{right - left:.2%}"},
    )


def _list(entries: list[TimelineEntry]) -> html.Div:
    lines = [_line(entry) for entry in entries]
    parts: list[Any] = lines[:ENTRIES_SHOWN]
    if folded := lines[ENTRIES_SHOWN:]:
        parts.append(
            html.Details([html.Summary(f"{len(folded)} more"), html.Div(folded, className="entries")])
        )
    return html.Div(parts, className="entries")


def _line(entry: TimelineEntry) -> dcc.Link:
    return dcc.Link(
        [html.Time(format_time(entry.at)), html.Span(entry.text), html.Small(entry.duration_text)],
        href=entry.href,
        className=f"entry {_classes(entry)}",
    )


def _classes(entry: TimelineEntry) -> str:
    return f"{entry.kind} alarming" if entry.is_alarming else entry.kind
