"""Reading and changing clusters. Every function checks the actor's role, and every change is audited."""

import re
from typing import Any, Literal

from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound, Refusal, Stale
from controlplane.policies.models import Revision
from twin.cost.memory import require_fit
from twin.errors import validated
from twin.schema import NAME_PATTERN, brief
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy

Parts = Literal["nodes", "instances"]


def every(actor: Actor) -> QuerySet[Cluster]:
    actor.require("viewer")
    return Cluster.objects.all()


def get(actor: Actor, name: str, agents_too: bool = False) -> Cluster:
    """With `agents_too`, the cluster's own agents may have it."""
    cluster = Cluster.objects.filter(name=name).first() if re.fullmatch(NAME_PATTERN, name) else None
    if not (agents_too and cluster and actor.cluster_id == cluster.pk):
        actor.require("viewer")
    if cluster is None:
        raise NotFound(f"no cluster is named {name!r:.80}")
    return cluster


def lock(actor: Actor, name: str) -> Cluster:
    """For a change: other writers to this cluster wait until the transaction ends."""
    actor.require("operator")
    if cluster := Cluster.objects.select_for_update(no_key=True).filter(pk=get(actor, name).pk).first():
        return cluster
    raise NotFound(f"{name} has just been deleted")


@transaction.atomic
def create(actor: Actor, definition: ClusterDefinition, policy: Policy | None = None) -> Cluster:
    actor.require("operator")
    policy = policy or Policy()
    require_fit(definition, policy.switches())
    cluster = Cluster(name=definition.name)
    try:
        rows.store(cluster, definition)
    except IntegrityError:
        raise Conflict(f"a cluster is already named {definition.name}") from None
    Revision.objects.create(cluster=cluster, number=1, policy=brief(policy), author=actor.name)
    audit.record(
        actor, "cluster.create", cluster.name, after=rows.document(cluster) | {"policy": brief(policy)}
    )
    return cluster


@transaction.atomic
def replace(
    actor: Actor,
    name: str,
    definition: ClusterDefinition,
    seen_revision: int | None = None,
    policy: Policy | None = None,
) -> Cluster:
    """It must fit under `policy`, which the caller is about to set, or else under the one in force."""
    cluster = lock(actor, name)
    if seen_revision not in (None, cluster.revision):
        raise Stale(f"{name} has changed, and is now at revision {cluster.revision}; read it again")
    if definition.name != name:
        raise Refusal(f"a cluster cannot be renamed, and this one is {name}")
    require_fit(definition, (policy or Policy.model_validate(cluster.policies.latest().policy)).switches())
    before = rows.document(cluster)
    rows.store(cluster, definition)
    audit.record(actor, "cluster.change", name, before, rows.document(cluster))
    return cluster


def part(cluster: Cluster, parts: Parts, name: str) -> dict[str, Any]:
    """One node or instance."""
    found: dict[str, Any]
    for found in rows.document(cluster)[parts]:
        if found["name"] == name:
            return found
    raise NotFound(f"{cluster.name} has none named {name!r:.80} among its {parts}")


@transaction.atomic
def change_part(
    actor: Actor, name: str, parts: Parts, part_name: str, changes: dict[str, Any]
) -> dict[str, Any]:
    cluster = lock(actor, name)
    old, document = part(cluster, parts, part_name), rows.document(cluster)
    document[parts] = [each | changes if each == old else each for each in document[parts]]
    return part(
        replace(actor, name, validated(ClusterDefinition, document)), parts, changes.get("name", part_name)
    )


@transaction.atomic
def delete(actor: Actor, name: str) -> None:
    cluster = lock(actor, name)
    audit.record(actor, "cluster.delete", name, before=rows.document(cluster))
    cluster.delete()
