"""Each URL shows one page. To add a page, write a module in `dashboard.pages` and list its layout here."""

import re
from collections.abc import Callable
from typing import Any

from dash import dcc, html

from controlplane.access.actors import Actor
from dashboard.pages import (
    access,
    account,
    advice,
    alerts,
    audit,
    chosen_cluster,
    comparison,
    fabric,
    fleet,
    new_cluster,
    node,
    overview,
    planner,
    policy,
    result,
    scheduler,
    topology,
    whatif,
)
from dashboard.query import Query
from dashboard.widgets import empty_state
from twin.errors import InputError

ROUTES: dict[str, Callable[..., list[Any]]] = {
    "": fleet.layout,
    "/new": new_cluster.layout,
    "/clusters/([^/]+)": overview.layout,
    "/clusters/([^/]+)/topology": topology.layout,
    "/clusters/([^/]+)/nodes/([^/]+)": node.layout,
    "/clusters/([^/]+)/scheduler": scheduler.layout,
    "/clusters/([^/]+)/policy": policy.layout,
    "/clusters/([^/]+)/fabric": fabric.layout,
    "/advice": advice.layout,
    "/whatif": whatif.layout,
    "/planner": planner.layout,
    r"/runs/(\d{1,18})": result.layout,
    r"/runs/(\d{1,18})/choices/(\d{1,4})/cluster": chosen_cluster.layout,
    "/runs/compare": comparison.layout,
    "/alerts": alerts.layout,
    "/audit": audit.layout,
    r"/audit/(\d{1,18})": audit.entry_layout,
    "/access": access.layout,
    "/account": account.layout,
}
"""A layout is called with the actor, the query, and the groups of its pattern."""


def page_at(actor: Actor, path: str, query: Query) -> list[Any]:
    """Return the content of the page at a path, which has no trailing slash."""
    for pattern, layout in ROUTES.items():
        match = re.fullmatch(pattern, path)
        if not match:
            continue
        try:
            if layout is not account.layout:  # Even a user with no role has an account.
                actor.require("viewer")
            return layout(actor, query, *match.groups())
        except InputError as refusal:
            return cannot_be_shown(str(refusal))
    return [empty_state("No page has this address", _way_out())]


def cannot_be_shown(reason: str) -> list[Any]:
    return [empty_state("This page cannot be shown", html.P(reason), _way_out())]


def _way_out() -> dcc.Link:
    return dcc.Link("Go to the fleet", href="/")
