"""The title, the badges and the tabs at the top of each of a cluster's pages.

The header also keeps its page true. Every few seconds it reads a few cheap facts of the cluster, and a
callback that has `CLUSTER_FACTS` as an input runs whenever they change.
"""

import time
from typing import Any, Self

from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html, no_update, set_props
from dash.exceptions import PreventUpdate
from pydantic import BaseModel

from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import NotFound
from controlplane.telemetry.schemas import ClusterStatus
from controlplane.telemetry.services import live_followers
from dashboard import context
from dashboard.actions import reload_page
from dashboard.opened import OPENED_CLUSTER, OpenedCluster, opened_cluster_store
from dashboard.widgets import badge, card, copyable, empty_state, nav_link, row
from twin.errors import validated

REFRESH_MS = 2000
TABS = {
    "Overview": "",
    "Topology": "/topology",
    "Scheduler": "/scheduler",
    "Policy": "/policy",
    "Fabric": "/fabric",
}
TABS_LAID_OUT_BY_KIND = ("Overview", "Scheduler")
"""These have other cards once a cluster is declared or simulated, and no long form for a reload to lose."""
CLUSTER_NAME = State("cluster", "value")
"""The header holds the cluster's name, so that any callback on the page can read it through this state."""
CLUSTER_FACTS = Input("cluster-facts", "data")
PAGE_CHANGED = Input("page-changed", "data")
"""This input fires when a button calls `announce_change`."""
NOT_FOLLOWED = "Nothing follows this cluster's plans, so this is advice only."


class ClusterFacts(BaseModel):
    """These facts may change while a page is open, and are read without building the cluster's status."""

    id: int
    basis: str
    mode: str
    is_declared: bool
    revision: int
    policy_revision: int

    @classmethod
    def of(cls, cluster: Cluster, is_followed: bool) -> Self:
        return cls(
            id=cluster.pk,
            basis=cluster.basis(),
            mode="steered" if is_followed else "observed",
            is_declared=bool(cluster.serving),
            revision=cluster.revision,
            policy_revision=cluster.policies.latest().number,
        )

    def has_other_kind_than(self, other: "ClusterFacts") -> bool:
        is_simulated = self.basis == "simulated"
        was_simulated = other.basis == "simulated"
        return self.is_declared != other.is_declared or is_simulated != was_simulated


def cluster_header(status: ClusterStatus, current_tab: str, *controls: Any) -> html.Div:
    cluster = Cluster.objects.get(name=status.cluster)
    facts = ClusterFacts.of(cluster, is_followed=bool(status.followers))
    tabs = [
        nav_link(tab, f"/clusters/{status.cluster}{path}", current=tab == current_tab)
        for tab, path in TABS.items()
    ]
    return html.Div(
        [
            html.H1(status.cluster),
            html.Span(_badges(facts), id="cluster-badges"),
            html.Nav(tabs, className="tabs"),
            html.Data(id="cluster", value=status.cluster),
            html.Data(id="cluster-tab", value=current_tab),
            opened_cluster_store(cluster),
            dcc.Store(id="cluster-facts", data=facts.model_dump()),
            dcc.Store(id="page-changed"),
            dcc.Store(id="deleted-page"),
            dcc.Interval(id="cluster-clock", interval=REFRESH_MS),
            row(*controls),
            html.P(id="cluster-warning", className="problem", role="status"),
        ],
        className="heading",
    )


def announce_change() -> None:
    """Have the page's live parts drawn again at once. Unlike a reload, this keeps what has been typed."""
    set_props("page-changed", {"data": time.time()})


def _badges(facts: ClusterFacts) -> list[html.Span]:
    return [badge(facts.basis, id="basis"), badge(facts.mode, id="mode")]


def not_followed_note(status: ClusterStatus) -> html.Small:
    """Return a warning to put beside a control, which is shown for as long as nothing would obey it."""
    text = None if status.followers else NOT_FOLLOWED
    return html.Small(text, id={"not-followed": ""}, className="warning")


@callback(
    Output("cluster-facts", "data"),
    Output("deleted-page", "data"),
    Input("cluster-clock", "n_intervals"),
    PAGE_CHANGED,
    CLUSTER_NAME,
    State("cluster-tab", "value"),
    State("cluster-facts", "data"),
    State("description", "value", allow_optional=True),
    prevent_initial_call=True,
)
def read_facts(
    _ticks: int,
    _changed_at: float,
    cluster_name: str,
    tab: str,
    shown: dict[str, Any],
    description: str | None,
) -> tuple[Any, Any]:
    try:
        cluster = clusters.get(context.actor.get(), cluster_name)
    except NotFound:
        return no_update, _deleted_page(cluster_name, description)
    old = validated(ClusterFacts, shown)
    facts = ClusterFacts.of(cluster, is_followed=bool(live_followers(cluster)))
    if facts == old:
        raise PreventUpdate
    if tab in TABS_LAID_OUT_BY_KIND and facts.has_other_kind_than(old):
        reload_page()
    return facts.model_dump(), no_update


@callback(
    Output("cluster-badges", "children"),
    Output("cluster-warning", "children"),
    Output({"not-followed": ALL}, "children"),
    CLUSTER_FACTS,
    OPENED_CLUSTER,
    State({"not-followed": ALL}, "id"),
    prevent_initial_call=True,
)
def show_facts(read: dict[str, Any], opened: OpenedCluster, notes: list[Any]) -> tuple[Any, Any, list[Any]]:
    facts = validated(ClusterFacts, read)
    warning = None
    if facts.id != opened["id"]:
        warning = (
            f"{opened['name']} was deleted and made again after you opened this page. "
            "Load the page again before you change anything."
        )
    note = None if facts.mode == "steered" else NOT_FOLLOWED
    return _badges(facts), warning, [note] * len(notes)


def _deleted_page(cluster_name: str, description: str | None) -> html.Div:
    explanation = html.P("The audit log says who deleted it, and has its last description.")
    links = row(dcc.Link("Go to the fleet", href="/"), dcc.Link("Open the audit log", href="/audit"))
    parts: list[Any] = [empty_state(f"The cluster {cluster_name} was deleted", explanation, links)]
    if description:
        parts.append(card("The description, as it stood in your editor", copyable(description)))
    return html.Div(parts, className="page", key="deleted")


# The store goes with its page, so an answer that comes after the user has moved on replaces no other page.
clientside_callback(
    "(page) => page ?? dash_clientside.no_update",
    Output("page", "children", allow_duplicate=True),
    Input("deleted-page", "data"),
    prevent_initial_call=True,
)
