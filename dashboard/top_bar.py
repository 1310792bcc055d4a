"""The bar at the top of every page."""

from typing import Any

from dash import dcc, html

from controlplane.access.actors import Actor
from controlplane.alerts.services import firing
from controlplane.whatif import services as simulations
from dashboard import context
from dashboard.query import whole_number
from dashboard.run_list import FORM_PATHS
from dashboard.widgets import nav_link
from twin.errors import InputError


def top_bar(actor: Actor, path: str) -> list[Any]:
    labels_by_href = _sections(actor)
    current_href = path if path in labels_by_href else _parent_section(actor, path)
    account = f"{actor.name.removeprefix('user ')} ({actor.role})"
    links = [nav_link(label, href, current=href == current_href) for href, label in labels_by_href.items()]
    csrf_token = dcc.Input(type="hidden", name="csrfmiddlewaretoken", value=context.csrf_token.get())
    return [
        html.Strong("Twinpath"),
        html.Nav(links),
        html.Small(dcc.Link(account, href="/account", id="account-link", title="Your account")),
        html.Button("Theme", id="theme", title="Switch between light and dark"),
        html.Form([csrf_token, html.Button("Sign out")], action="/logout", method="POST"),
    ]


def alerts_label(actor: Actor) -> str:
    firing_count = firing().count() if actor.may("viewer") else 0
    return f"Alerts ({firing_count})" if firing_count else "Alerts"


def _sections(actor: Actor) -> dict[str, Any]:
    """Return each section's label by its address."""
    sections: dict[str, Any] = {
        "/": "Fleet",
        "/advice": "Advice",
        "/whatif": "What-if",
        "/planner": "Planner",
        "/alerts": html.Span(alerts_label(actor), id="alerts-link"),
        "/audit": "Audit",
    }
    if actor.may("admin"):
        sections["/access"] = "Access"
    return sections


def _parent_section(actor: Actor, path: str) -> str:
    """Return the section that a page belongs to. A result belongs to the page that starts its kind."""
    if path.startswith(("/account", "/audit/")):
        return "/" + path.split("/")[1]
    if not path.startswith("/runs"):
        return "/"
    number, _, _ = path.removeprefix("/runs/").partition("/")
    try:
        return FORM_PATHS[simulations.read_summary(actor, whole_number(number)).kind]
    except InputError:  # This is the comparison, or a result that is not there.
        return "/whatif"
