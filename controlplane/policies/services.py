"""The services here read and change a cluster's policy. A change adds a revision."""

from django.db import transaction
from django.db.models import QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.changes import changes
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.errors import Conflict, NotFound, Stale
from controlplane.policies.models import Guard, Revision
from controlplane.policies.schemas import GuardDetail, PolicyDiff, RevisionDetail
from twin.cost.memory import require_fit
from twin.fabric.settings import Qos, qos_of
from twin.schema import brief
from twin.specs.policy import Policy


def current(actor: Actor, name: str) -> Revision:
    return clusters.get(actor, name).policies.latest()


def revision(actor: Actor, name: str, number: int) -> Revision:
    found = clusters.get(actor, name).policies.filter(number=number).first()
    if found is None:
        raise NotFound(f"{name} has no policy revision {number}")
    return found


def revision_by_id(actor: Actor, name: str, revision_id: int) -> Revision:
    """Return the revision that a page was drawn from. Unlike its number, its id is never used again."""
    found = clusters.get(actor, name).policies.filter(pk=revision_id).first()
    if found is None:
        raise Conflict(f"{name} has been deleted and made again since this page was opened; reload the page")
    return found


def number_of_etag(actor: Actor, name: str, etag: int | None) -> int | None:
    return clusters.get(actor, name).policy_number(etag)


def revisions(actor: Actor, name: str) -> QuerySet[Revision]:
    """Return the cluster's revisions, newest first, with their guards."""
    return clusters.get(actor, name).policies.select_related("guard")


def describe(revision: Revision) -> RevisionDetail:
    return RevisionDetail(
        revision=revision.number,
        policy=revision.policy,
        author=revision.author,
        at=revision.created_at,
        guard=describe_guard(revision),
    )


def describe_guard(revision: Revision) -> GuardDetail | None:
    try:
        guard = revision.guard
    except Guard.DoesNotExist:
        return None
    return GuardDetail(
        until=guard.overtime_until or guard.until,
        outcome=guard.outcome or "watching",
        reason=guard.reason,
        finding=guard.finding,
    )


def watching_guard(revision: Revision) -> GuardDetail | None:
    """Return the revision's guard if it has yet to decide. A new revision would end it."""
    guard = describe_guard(revision)
    if guard is None or guard.outcome != "watching":
        return None
    return guard


def qos(actor: Actor, name: str, netdev: str = "eth0") -> Qos:
    """Return the fabric settings that the cluster's policy asks for."""
    cluster = clusters.get(actor, name, agents_too=True)
    return qos_of(rows.stored_policy(cluster), netdev)


def diff(actor: Actor, name: str, before: int | None, after: int | None) -> PolicyDiff:
    """Compare two revisions. By default they are the latest, and the one that precedes it."""
    if after is None:
        after = current(actor, name).number
    if before is None:
        before = max(1, after - 1)
    old = Policy.model_validate(revision(actor, name, before).policy)
    new = Policy.model_validate(revision(actor, name, after).policy)
    return PolicyDiff(before=before, after=after, changes=changes(old.model_dump(), new.model_dump()))


@transaction.atomic
def change(
    actor: Actor, name: str, policy: Policy, seen: int | None = None, action: str = "change", reason: str = ""
) -> Revision:
    """Add a revision, unless the policy is already this one, and return the revision that is in force.

    The change is refused if `seen`, the revision that the actor looked at, is not the latest.
    """
    cluster = clusters.lock(actor, name)
    old = cluster.policies.latest()
    if seen is not None and seen != old.number:
        raise Stale(
            f"{old.author} has changed the policy, which is now at revision {old.number}; read it again"
        )
    if is_stored_in(old, policy):
        return old
    require_fit(rows.definition_without_topology(cluster), policy.switches())
    new = cluster.policies.create(number=old.number + 1, policy=brief(policy), author=actor.name)
    audit.record(actor, f"policy.{action}", name, old.policy, new.policy, reason, revision=new.number)
    return new


def is_stored_in(revision: Revision, policy: Policy) -> bool:
    return Policy.model_validate(revision.policy).model_dump() == policy.model_dump()


def roll_back(actor: Actor, name: str, number: int, seen: int | None = None, reason: str = "") -> Revision:
    """Return to the policy of that revision, by adding a revision unless that policy is in force."""
    policy = Policy.model_validate(revision(actor, name, number).policy)
    return change(actor, name, policy, seen, action="rollback", reason=reason)
