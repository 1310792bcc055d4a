"""Scaling advice is worked out every few seconds. Only a simulated cluster acts on it."""

import time
from contextlib import suppress
from typing import NamedTuple

from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound
from controlplane.policies import effective
from controlplane.scaling import resizing
from controlplane.scaling.models import Resize, StoredAdvice
from controlplane.scaling.routing import routing_outage
from controlplane.scaling.schemas import ResizeInProgress, ScalingReport
from twin.control.scaling import ScalingAdvice, ScalingInputs, advise
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import Role
from twin.specs.topology import InstanceSpec
from twin.telemetry.cluster_state import DIAGNOSIS_WINDOW_S, ClusterState
from twin.telemetry.diagnosis import find_limit

REVIEW_INTERVAL_S = 5
ADVICE_FRESH_S = 60
AUTOSCALER = Actor("autoscaler", "operator")


def review(cluster: Cluster, state: ClusterState, now: float) -> None:
    """Refresh the advice, and finish or start a resize. The tick calls this for a declared cluster."""
    old = latest(cluster, now)
    if old and now < old.at + REVIEW_INTERVAL_S:
        return
    definition = rows.definition_without_topology(cluster)
    spec = definition.cluster
    assert spec
    in_force = effective.current(cluster, state, now)
    present = _present_instances(cluster, spec, state, now)
    inputs = ScalingInputs(
        cluster=spec,
        switches=in_force.policy,
        slo=state.declaration.strictest_slo,
        scaling=definition.scaling,
        figures=state.figures(now, DIAGNOSIS_WINDOW_S),
        diagnosed_cause=find_limit(state.evidence(now)).cause,
        instances={role: pool.in_service for role, pool in present.items()},
        drained={role: pool.drained for role, pool in present.items()},
        routing_outage=routing_outage(cluster, state, now),
    )
    advice = advise(inputs, now, old).model_copy(update={"assumptions": in_force.assumptions})
    StoredAdvice.objects.update_or_create(cluster=cluster, defaults={"advice": advice.model_dump()})
    if resizing.is_due(cluster, now):
        resizing.finish(AUTOSCALER, cluster.name)
    elif cluster.simulated and definition.scaling.automatic:
        with suppress(Conflict):
            apply(AUTOSCALER, cluster.name)


class _PresentInstances(NamedTuple):
    in_service: int
    drained: int


def _present_instances(
    cluster: Cluster, spec: ClusterSpec, state: ClusterState, now: float
) -> dict[Role, _PresentInstances]:
    """Count each pool's ready instances. A simulated pool, or one that reports none, counts as declared."""
    drained_roles = {instance.name: instance.role for instance in _drained_instances(cluster)}
    ready = [each for each in state.instances.values() if each.state == "ready" and not each.is_stale(now)]
    present = {}
    for role, pool in spec.pools.items():
        names = {instance.name for instance in ready if instance.role == role}
        drained = {name for name, drained_role in drained_roles.items() if drained_role == role}
        if names and not cluster.simulated:
            present[role] = _PresentInstances(len(names - drained), len(names & drained))
        else:
            declared = pool.gpus // spec.layout(role).gpus
            present[role] = _PresentInstances(max(0, declared - len(drained)), len(drained))
    return present


def _drained_instances(cluster: Cluster) -> list[InstanceSpec]:
    if not (cluster.drained or cluster.drained_instances):
        return []
    drains = cluster.drains()
    return [instance for instance in rows.instances(cluster) if drains.stops(instance)]


def latest(cluster: Cluster, now: float) -> ScalingAdvice | None:
    """Return the cluster's advice, unless it has none from the last minute."""
    stored = StoredAdvice.objects.filter(cluster=cluster).first()
    if stored is None:
        return None
    advice = ScalingAdvice.model_validate(stored.advice)
    return advice if advice.at > now - ADVICE_FRESH_S else None


def read(actor: Actor, name: str) -> ScalingReport:
    cluster = clusters.get(actor, name)
    advice = latest(cluster, time.time())
    if advice is None:
        cause = (
            "the scheduler has not ticked lately"
            if cluster.serving
            else "its model and pools are not declared"
        )
        raise NotFound(f"{name} has no scaling advice: {cause}")
    applying = None
    if resize := Resize.objects.filter(cluster=cluster).first():
        applying = ResizeInProgress(nodes=resize.nodes, leaving=resize.leaving, done_at=resize.done_at)
    return ScalingReport(**dict(advice), basis="estimated", applying=applying)


@transaction.atomic
def apply(actor: Actor, name: str) -> ScalingReport:
    """Start to resize a simulated cluster as advised. Its new pools serve after the drain and the restart."""
    cluster = clusters.lock(actor, name)
    now = time.time()
    resizing.start(actor, cluster, latest(cluster, now), now)
    return read(actor, name)
