"""Changing a cluster's policy, which always adds a revision."""

from typing import Any

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.changes import changes
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.errors import NotFound, Stale
from controlplane.policies.models import Revision
from twin.cost.memory import require_fit
from twin.fabric.settings import Qos, qos_of
from twin.schema import brief
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy


def current(actor: Actor, name: str) -> Revision:
    return clusters.get(actor, name).policies.latest()


def revision(actor: Actor, name: str, number: int) -> Revision:
    if found := clusters.get(actor, name).policies.filter(number=number).first():
        return found
    raise NotFound(f"{name} has no policy revision {number}")


def qos(actor: Actor, name: str, netdev: str = "eth0") -> Qos:
    policy = clusters.get(actor, name, agents_too=True).policies.latest().policy
    return qos_of(Policy.model_validate(policy), netdev)


def diff(actor: Actor, name: str, before: int | None, after: int | None) -> dict[str, Any]:
    after = current(actor, name).number if after is None else after
    before = max(1, after - 1) if before is None else before
    old, new = (
        Policy.model_validate(revision(actor, name, each).policy).model_dump() for each in (before, after)
    )
    return {"before": before, "after": after, "changes": changes(old, new)}


@transaction.atomic
def change(
    actor: Actor, name: str, policy: Policy, seen: int | None = None, action: str = "change", reason: str = ""
) -> Revision:
    """`seen` is the revision that the actor was looking at."""
    cluster = clusters.lock(actor, name)
    old = cluster.policies.latest()
    if seen not in (None, old.number):
        raise Stale(
            f"{old.author} has changed the policy, which is now at revision {old.number}; read it again"
        )
    require_fit(ClusterDefinition.model_validate(rows.summary(cluster)), policy.switches())
    new = Revision.objects.create(
        cluster=cluster, number=old.number + 1, policy=brief(policy), author=actor.name
    )
    audit.record(actor, f"policy.{action}", name, old.policy, new.policy, reason)
    return new


def roll_back(actor: Actor, name: str, number: int, seen: int | None = None, reason: str = "") -> Revision:
    policy = Policy.model_validate(revision(actor, name, number).policy)
    return change(actor, name, policy, seen, "rollback", reason)
