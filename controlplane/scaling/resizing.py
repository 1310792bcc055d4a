"""A simulated cluster is resized in two steps: nodes that leave are drained, and later its pools change."""

from math import ceil, lcm

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict
from controlplane.scaling.models import Resize
from twin.control.scaling import PoolAdvice, ScalingAdvice
from twin.errors import validated
from twin.schema import with_settings
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role
from twin.specs.topology import lay_out

MAX_POOL_NODES = 1024
"""A pool's spec allows no more nodes than this."""


def start(actor: Actor, cluster: Cluster, advice: ScalingAdvice | None, now: float) -> None:
    """Drain the nodes that leave, and record when the pools change. The caller holds the cluster's lock."""
    if not cluster.simulated:
        raise Conflict(f"{cluster.name} is real, so this is only advice; give its gauges to your autoscaler")
    if Resize.objects.filter(cluster=cluster).exists():
        raise Conflict("the last advice is still being applied")
    definition = rows.definition(cluster)
    spec = definition.cluster
    assert spec
    if definition.topology() != lay_out(spec):
        raise Conflict(f"the nodes of {cluster.name} are listed by hand, so it cannot be laid out afresh")
    before = {role: pool.nodes for role, pool in spec.pools.items()}
    advised_pools = advice.pools if advice else {}
    after = before
    if advised_pools.keys() == before.keys():  # otherwise the pools have changed since the advice was given
        after = {role: _advised_nodes(spec, role, advised_pools[role]) for role in before}
    if after == before:
        raise Conflict("no change of whole nodes is advised")
    clusters.require_service(_resized_definition(cluster, after).topology(), cluster.drains())

    leaving = {f"{role}-{number}" for role in before for number in range(after[role], before[role])}
    done_at = now
    if leaving:
        done_at += definition.scaling.drain_s
    if any(after[role] > before[role] for role in before):
        done_at += definition.scaling.restart_s
    newly_drained = sorted(leaving.difference(cluster.drained))
    Resize.objects.create(
        cluster=cluster, revision=cluster.revision, nodes=after, leaving=newly_drained, done_at=done_at
    )
    cluster.drained = sorted(cluster.drained + newly_drained)
    cluster.save(update_fields=["drained"])
    reasons = [f"{role}: {advised_pools[role].reason}" for role in before if after[role] != before[role]]
    audit.record(actor, "scaling.apply", cluster.name, before, after, "; ".join(reasons))


def _advised_nodes(spec: ClusterSpec, role: Role, advice: PoolAdvice) -> int:
    """Return the fewest nodes that hold the advised and the drained instances, with no GPU left over."""
    pool = spec.pool(role)
    gpus_per_instance = spec.layout(role).gpus
    counted_gpus = (advice.instances + advice.drained) * gpus_per_instance
    if counted_gpus != pool.gpus:  # the pool has changed since the advice was given
        return pool.nodes
    gpus_per_unit = lcm(gpus_per_instance, pool.hardware.gpus)
    units = ceil((advice.advised + advice.drained) * gpus_per_instance / gpus_per_unit)
    return min(MAX_POOL_NODES, units * gpus_per_unit // pool.hardware.gpus)


def is_due(cluster: Cluster, now: float) -> bool:
    return Resize.objects.filter(cluster=cluster, done_at__lte=now).exists()


@transaction.atomic
def finish(actor: Actor, name: str) -> None:
    """Undo the resize's drains, and change the pools unless the cluster has been edited meanwhile."""
    cluster = clusters.lock(actor, name)
    resize = Resize.objects.filter(cluster=cluster).first()
    if resize is None:
        return
    resize.delete()
    cluster.drained = sorted(set(cluster.drained) - set(resize.leaving))
    cluster.save(update_fields=["drained"])
    if resize.revision == cluster.revision:
        clusters.replace(actor, name, _resized_definition(cluster, resize.nodes))


def _resized_definition(cluster: Cluster, nodes: dict[Role, int]) -> ClusterDefinition:
    summary = rows.summary(cluster)
    spec = ClusterSpec.model_validate(cluster.serving)
    settings = {}
    for role in spec.pools:
        settings[f"cluster.{role}.nodes"] = nodes[role]
        # An instance with no dp or ep of its own spreads over its pool, and must keep its present size.
        if spec.model.experts:
            settings[f"cluster.{role}.dp"] = spec.layout(role).dp
            settings[f"cluster.{role}.ep"] = spec.layout(role).ep
    return validated(ClusterDefinition, with_settings(summary, settings))
