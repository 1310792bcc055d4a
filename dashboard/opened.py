"""A page belongs to the cluster on which it was opened, and not to a later one of the same name."""

from typing import TypedDict

from dash import State, dcc

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster

OPENED_CLUSTER = State("opened-cluster", "data", allow_optional=True)
"""The state is None on a page that is not a cluster's."""


class OpenedCluster(TypedDict):
    name: str
    id: int


def opened_cluster_store(cluster: Cluster) -> dcc.Store:
    return dcc.Store(id="opened-cluster", data=dict(OpenedCluster(name=cluster.name, id=cluster.pk)))


def require_opened_cluster(actor: Actor, opened: OpenedCluster | None) -> None:
    """Refuse a button's press if the page's cluster has been deleted, even if its name is in use again."""
    if opened:
        clusters.require_same(clusters.get(actor, opened["name"]), opened["id"])
