"""Taking a node out of service. The next plan carries it to whoever places requests."""

from typing import Any

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound
from controlplane.telemetry.present import watch_of
from controlplane.telemetry.services import live_followers
from twin.specs.roles import ROLES


@transaction.atomic
def set_drained(actor: Actor, name: str, node: str, drained: bool) -> dict[str, Any]:
    cluster = clusters.lock(actor, name)
    watch, before = watch_of(cluster), cluster.drained
    if node not in {*cluster.nodes.values_list("name", flat=True), *watch.nodes, *before}:
        raise NotFound(f"{name} has no node named {node!r:.80}, declared or found")
    cluster.drained = sorted({*before, node} if drained else set(before) - {node})
    if drained:
        _require_an_instance_on_each_side(cluster)
    if cluster.drained != before:
        cluster.save(update_fields=["drained"])
        audit.record(actor, "node.drain" if drained else "node.return", name, before, cluster.drained)
    followers = list(live_followers(cluster)) if cluster.serving else []
    note = (
        f"{', '.join(followers)} will follow the next plan"
        if followers
        else "nothing follows plans, so this is only advice"
    )
    return {"node": node, "drained": drained, "obeyed": bool(followers), "followers": followers, "note": note}


def _require_an_instance_on_each_side(cluster: Cluster) -> None:
    for role in ROLES:
        spans = cluster.instances.filter(role=role).values_list("nodes", flat=True)
        if spans and all(set(nodes).intersection(cluster.drained) for nodes in spans):
            raise Conflict(f"that would leave no {role} instance: one stops when any of its nodes is drained")
