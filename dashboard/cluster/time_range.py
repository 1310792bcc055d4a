"""The time that a cluster's overview shows, and the controls that choose it."""

import time
from datetime import UTC, datetime
from typing import NamedTuple, Self

from dash import State, dcc, html

from controlplane.access.actors import Actor
from controlplane.telemetry.history import DAY_S, HOUR_S
from dashboard.actions import action, action_button, navigate
from dashboard.cluster.header import CLUSTER_NAME
from dashboard.forms import field, parse_number, text_input
from dashboard.query import Query, query_value
from dashboard.widgets import format_time, nav_link, row
from twin.errors import InputError

DEFAULT_WINDOW_S = 300
"""A live window up to this long gets each second's point by push. A longer one is redrawn now and then."""
WINDOWS_S = {"5 min": DEFAULT_WINDOW_S, "1 h": HOUR_S, "24 h": DAY_S, "7 d": 7 * DAY_S}
MIN_WINDOW_S = 10
MAX_WINDOW_S = 4e7
MAX_UNIX_TIME = 1e11
"""Much later times cannot be formatted as dates."""


class ViewedRange(NamedTuple):
    """A range is either live, ending now, or fixed in the past."""

    since: float
    until: float
    live: bool

    @classmethod
    def from_query(cls, query: Query) -> Self:
        """Read `?since=TIME&until=TIME` as a fixed range, and otherwise `?last=SECONDS` as a live one."""
        if "since" in query:
            since = parse_number("since", query_value(query, "since"), high=MAX_UNIX_TIME)
            until = parse_number("until", query_value(query, "until"), high=MAX_UNIX_TIME)
            _require_in_order(since, until)
            return cls(since, until, live=False)
        last = query_value(query, "last", str(DEFAULT_WINDOW_S))
        window_s = parse_number("last", last, MIN_WINDOW_S, MAX_WINDOW_S)
        now = time.time()
        return cls(now - window_s, now, live=True)

    @property
    def duration_s(self) -> int:
        return round(self.until - self.since)


def range_picker(cluster_name: str, viewed: ViewedRange) -> html.Div:
    path = f"/clusters/{cluster_name}"
    windows = [
        nav_link(label, f"{path}?last={window_s}", current=viewed.live and viewed.duration_s == window_s)
        for label, window_s in WINDOWS_S.items()
    ]
    pause_or_resume: html.Button | dcc.Link
    if viewed.live:
        pause_or_resume = action_button("Pause", "pause", viewed.duration_s)
    else:
        pause_or_resume = dcc.Link("Back to live", href=path, className="button primary")
    return row(html.Nav(windows, className="segments"), pause_or_resume, _custom_range_form(viewed))


def _custom_range_form(viewed: ViewedRange) -> html.Details:
    form = html.Div(
        [
            field("From (UTC)", text_input("since", format_time(viewed.since))),
            field("To (UTC)", text_input("until", format_time(viewed.until))),
            action_button("Show", "show-range"),
        ]
    )
    return html.Details([html.Summary("Range"), form], className="popover")


def show_range(cluster_name: str, since: float, until: float) -> None:
    """Go to a fixed range of whole seconds, which is at least one second long."""
    whole_since = int(since)
    whole_until = max(whole_since + 1, int(until))
    navigate(f"/clusters/{cluster_name}?since={whole_since}&until={whole_until}")


def parse_time(text: str) -> float:
    """Return the Unix time of an ISO date and time, which is in UTC unless it names a zone."""
    try:
        at = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"{text!r:.40} is not a time; write one like 2026-01-31 23:15") from None
    return at.replace(tzinfo=at.tzinfo or UTC).timestamp()


def _require_in_order(since: float, until: float) -> None:
    if since >= until:
        raise InputError("a time range must start before it ends")


@action("pause", cluster_name=CLUSTER_NAME)
def pause(actor: Actor, window_s: str, cluster_name: str) -> None:
    now = time.time()
    show_range(cluster_name, now - int(window_s), now)


@action(
    "show-range",
    cluster_name=CLUSTER_NAME,
    since_text=State("since", "value"),
    until_text=State("until", "value"),
)
def show_typed_range(actor: Actor, _target: str, cluster_name: str, since_text: str, until_text: str) -> None:
    since = parse_time(since_text)
    until = parse_time(until_text)
    _require_in_order(since, until)
    show_range(cluster_name, since, until)
