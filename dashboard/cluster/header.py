"""The title, the badges and the tabs at the top of each of a cluster's pages."""

from typing import Any

from dash import State, html

from controlplane.telemetry.schemas import ClusterStatus
from dashboard.widgets import badge, nav_link, row

TABS = {
    "Overview": "",
    "Topology": "/topology",
    "Scheduler": "/scheduler",
    "Policy": "/policy",
    "Fabric": "/fabric",
}
CLUSTER_NAME = State("cluster", "value")
"""The header holds the cluster's name, so that any callback on the page can read it through this state."""
NOT_FOLLOWED = "Nothing follows this cluster's plans, so this is advice only."


def cluster_header(status: ClusterStatus, current_tab: str, *controls: Any) -> html.Div:
    tabs = [
        nav_link(tab, f"/clusters/{status.cluster}{path}", current=tab == current_tab)
        for tab, path in TABS.items()
    ]
    return html.Div(
        [
            html.H1(status.cluster),
            badge(status.basis, id="basis"),
            badge(status.mode, id="mode"),
            html.Nav(tabs, className="tabs"),
            html.Data(id="cluster", value=status.cluster),
            row(*controls),
        ],
        className="heading",
    )


def not_followed_note(status: ClusterStatus) -> html.Small | None:
    """Return a warning to put beside a control, if nothing would obey that control."""
    if status.followers:
        return None
    return html.Small(NOT_FOLLOWED, className="warning")
