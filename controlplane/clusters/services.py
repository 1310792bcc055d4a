"""The services here read and change clusters. Each checks the actor's role, and every change is audited."""

import re

from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters.models import Cluster, DeletedCluster
from controlplane.clusters.schemas import ClusterDetail, ClusterSummary, PartKind
from controlplane.errors import Conflict, NotFound, Refusal, Stale
from controlplane.replies import Json
from twin.control.drains import Drains
from twin.cost.memory import require_fit
from twin.errors import validated
from twin.schema import NAME_PATTERN, brief
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy, default_policy
from twin.specs.topology import Topology


def every(actor: Actor) -> QuerySet[Cluster]:
    actor.require("viewer")
    return Cluster.objects.all()


def get(actor: Actor, name: str, agents_too: bool = False) -> Cluster:
    """Return the cluster to a viewer or, with `agents_too`, to one of the cluster's own agents."""
    cluster = Cluster.objects.filter(name=name).first() if re.fullmatch(NAME_PATTERN, name) else None
    is_own_agent = cluster is not None and actor.cluster_id == cluster.pk
    # The role is checked first, so that a refusal does not show which names exist.
    if not (agents_too and is_own_agent):
        actor.require("viewer")
    if cluster is None:
        raise NotFound(f"no cluster is named {name!r:.80}")
    return cluster


def lock(actor: Actor, name: str) -> Cluster:
    """Return the cluster for a change. Its other writers wait until the caller's transaction ends."""
    actor.require("operator")
    cluster_id = get(actor, name).pk
    cluster = Cluster.objects.select_for_update(no_key=True).filter(pk=cluster_id).first()
    if cluster is None:
        raise NotFound(f"{name} has just been deleted")
    return cluster


def require_same(cluster: Cluster, seen_id: int) -> None:
    """Refuse a change that was meant for a deleted cluster of the same name."""
    if cluster.pk != seen_id:
        raise Stale(
            f"{cluster.name} was deleted and made again after you opened this page; load the page again"
        )


def summarise(cluster: Cluster) -> ClusterSummary:
    return ClusterSummary.model_validate(rows.summary(cluster))


def describe(cluster: Cluster) -> ClusterDetail:
    return ClusterDetail.model_validate(rows.document(cluster))


@transaction.atomic
def create(actor: Actor, definition: ClusterDefinition, policy: Policy | None = None) -> Cluster:
    """Create a cluster with its first policy revision, so that no cluster is ever without a policy."""
    actor.require("operator")
    policy = policy or default_policy(definition.cluster)
    require_fit(definition, policy.switches())

    deleted = DeletedCluster.objects.filter(name=definition.name).first()
    last_etag = deleted.last_etag if deleted else 0
    cluster = Cluster(name=definition.name, revision=last_etag, revisions_before=last_etag)
    try:
        rows.store(cluster, definition)
    except IntegrityError:
        raise Conflict(f"a cluster is already named {definition.name}; choose another name") from None
    revision = cluster.policies.create(number=1, policy=brief(policy), author=actor.name)
    after = rows.document(cluster) | {"policy": revision.policy}
    audit.record(actor, "cluster.create", cluster.name, after=after, revision=cluster.revision)
    return cluster


def get_or_create(actor: Actor, name: str) -> Cluster:
    """Return the cluster of that name, or a new one with nothing declared, for an agent to report to."""
    cluster = Cluster.objects.filter(name=name).first()
    return cluster or create(actor, validated(ClusterDefinition, {"name": name}))


@transaction.atomic
def replace(
    actor: Actor,
    name: str,
    definition: ClusterDefinition,
    seen_revision: int | None = None,
    policy: Policy | None = None,
    action: str = "cluster.change",
    from_pods: bool = False,
) -> Cluster:
    """Replace a cluster's definition, and record that in the audit log as `action`.

    The model must fit in memory under `policy`, if the caller is about to set one, or else the stored policy.
    A cluster that is declared for the first time, and whose policy nobody has changed, gets its default one.
    A definition that changes nothing adds no revision and no entry.
    Instances that come from pods change only if `from_pods` says that the pods have.
    """
    cluster = lock(actor, name)
    if seen_revision is not None and seen_revision != cluster.revision:
        if 0 < seen_revision <= cluster.revisions_before:
            raise Stale(f"{name} has been deleted and made again; read it again")
        raise Stale(f"{name} has changed, and is now at revision {cluster.revision}; read it again")
    if definition.name != name:
        raise Refusal(f"a cluster cannot be renamed; keep the name {name}")
    before = rows.document(cluster)
    old = ClusterDefinition.model_validate(before)
    if are_equivalent(old, definition):
        return cluster
    first_default = None if policy else _first_default_policy(cluster, definition)
    policy = policy or first_default or rows.stored_policy(cluster)
    require_fit(definition, policy.switches())
    if not from_pods:
        _require_same_pods(old, definition)
        topology = definition.topology()
        require_service(topology, rows.drains_after(cluster, topology))

    old_drains = cluster.drains()
    rows.store(cluster, definition)
    reason = ended_drains(old_drains, cluster.drains())
    after = rows.document(cluster)
    if from_pods:  # A rolling update makes two changes for each pod.
        before = _with_names_only(before)
        after = _with_names_only(after)
    audit.record(actor, action, name, before, after, reason, revision=cluster.revision)
    if first_default:
        revision = cluster.policies.create(number=2, policy=brief(first_default), author=actor.name)
        reason = "this is the default policy for the pools that are now declared"
        placeholder = brief(default_policy(None))
        audit.record(
            actor, "policy.change", name, placeholder, revision.policy, reason, revision=revision.number
        )
    return cluster


def _require_same_pods(old: ClusterDefinition, new: ClusterDefinition) -> None:
    if old.follows_pods and new.follows_pods and old.instances != new.instances:
        raise Conflict(
            f"the instances of {old.name} come from its pods, so change the pods instead; "
            "if they have changed since you read the cluster, read it again"
        )


def _with_names_only(document: Json) -> Json:
    return document | {kind: [part["name"] for part in document[kind]] for kind in ("nodes", "instances")}


def are_equivalent(one: ClusterDefinition, other: ClusterDefinition) -> bool:
    """Return whether two definitions agree, whether or not each uses a preset or lists its nodes."""
    return (
        one.simulated == other.simulated
        and one.cluster == other.cluster
        and one.workload == other.workload
        and one.slo == other.slo
        and one.scaling == other.scaling
        and one.topology() == other.topology()
    )


def require_service(topology: Topology, drains: Drains) -> None:
    """Refuse a pool in which all is drained, since a dispatcher would use a drained instance, not none."""
    serving_roles = {instance.role for instance in topology.instances if not drains.stops(instance)}
    for instance in topology.instances:
        if instance.role not in serving_roles:
            drained = next((node for node in instance.nodes if node in drains.nodes), instance.name)
            raise Conflict(
                f"that would leave no {instance.role} instance in service, because {drained} is drained; "
                "return it to service first"
            )


def ended_drains(before: Drains, after: Drains) -> str:
    """Return a clause that names the drains that a change has ended, or nothing if it ended none."""
    ended = [name for name in before.nodes if name not in after.nodes]
    ended += [name for name in before.instances if name not in after.instances]
    return f"the drain of {', '.join(ended)} has ended with its removal" if ended else ""


def has_placeholder_policy(cluster: Cluster, latest_revision: int) -> bool:
    """Say whether the cluster still has the default policy that it got with no pools declared."""
    return (
        not cluster.serving and latest_revision == 1 and rows.stored_policy(cluster) == default_policy(None)
    )


def _first_default_policy(cluster: Cluster, definition: ClusterDefinition) -> Policy | None:
    """Return the policy, if any, that takes a placeholder's place now that the pools are declared."""
    default = default_policy(definition.cluster)
    if default != default_policy(None) and has_placeholder_policy(cluster, cluster.policies.latest().number):
        return default
    return None


@transaction.atomic
def delete(actor: Actor, name: str) -> None:
    cluster = lock(actor, name)
    audit.record(actor, "cluster.delete", name, before=rows.document(cluster))
    last_etag = max(cluster.revision, cluster.policy_etag(cluster.policies.latest().number))
    DeletedCluster.objects.update_or_create(name=name, defaults={"last_etag": last_etag})
    cluster.delete()


def get_part(actor: Actor, name: str, kind: PartKind, part_name: str) -> Json:
    """Return one node or instance, as it stands in the cluster's document."""
    cluster = get(actor, name, agents_too=True)
    return _find_part(rows.document(cluster), kind, part_name)


@transaction.atomic
def change_part(actor: Actor, name: str, kind: PartKind, part_name: str, changes: Json) -> Json:
    """Change some keys of one node or instance, and return it as it is then stored."""
    document = rows.document(lock(actor, name))
    _find_part(document, kind, part_name).update(changes)
    new_name = changes.get("name", part_name)
    if kind == "nodes":
        for instance in document["instances"]:
            instance["nodes"] = [new_name if node == part_name else node for node in instance["nodes"]]
    cluster = replace(actor, name, validated(ClusterDefinition, document))
    return _find_part(rows.document(cluster), kind, new_name)


def _find_part(document: Json, kind: PartKind, part_name: str) -> Json:
    parts: list[Json] = document[kind]
    for part in parts:
        if part["name"] == part_name:
            return part
    raise NotFound(f"the cluster {document['name']} has no {kind.removesuffix('s')} named {part_name!r:.80}")
