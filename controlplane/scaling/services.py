"""Scaling advice is worked out every few seconds. Only a simulated cluster acts on it."""

import time
from contextlib import suppress

from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound
from controlplane.policies import effective
from controlplane.scaling import resizing
from controlplane.scaling.models import Resize, StoredAdvice
from controlplane.scaling.pool_sizes import pool_sizes
from controlplane.scaling.routing import routing_doubt, routing_outage
from controlplane.scaling.schemas import ResizeInProgress, ScalingReport
from twin.control.scaling import ADVICE_FRESH_S, ScalingAdvice, ScalingInputs, advise
from twin.telemetry.cluster_state import DIAGNOSIS_WINDOW_S, ClusterState
from twin.telemetry.diagnosis import find_limit

REVIEW_INTERVAL_S = 5
AUTOSCALER = Actor("autoscaler", "operator")


def review(cluster: Cluster, state: ClusterState, now: float) -> None:
    """Refresh the advice, and finish or start a resize. The tick calls this for a declared cluster."""
    old = _last_advice(cluster)
    if old and now < old.at + REVIEW_INTERVAL_S:
        return
    definition = rows.definition_without_topology(cluster)
    spec = definition.cluster
    assert spec
    in_force = effective.current(cluster, state, now)
    sizes = pool_sizes(cluster, spec, state, now)
    inputs = ScalingInputs(
        cluster=spec,
        switches=in_force.policy,
        slo=state.declaration.strictest_slo,
        scaling=definition.scaling,
        figures=state.figures(now, DIAGNOSIS_WINDOW_S),
        diagnosed_cause=find_limit(state.evidence(now)).cause,
        instances={role: pool.in_service for role, pool in sizes.items()},
        drained={role: pool.drained for role, pool in sizes.items()},
        routing_outage=routing_outage(cluster, state, now),
        routing_doubt=routing_doubt(cluster, state, now),
        silent={role: pool.silent for role, pool in sizes.items()},
        starting={role: pool.starting for role, pool in sizes.items()},
        layouts_per_instance={role: pool.layouts_per_instance for role, pool in sizes.items()},
    )
    advice = advise(inputs, now, old).model_copy(update={"assumptions": in_force.assumptions})
    StoredAdvice.objects.update_or_create(cluster=cluster, defaults={"advice": advice.model_dump()})
    if resizing.is_due(cluster, now):
        resizing.finish(AUTOSCALER, cluster.name)
    elif cluster.simulated and definition.scaling.automatic:
        with suppress(Conflict):
            apply(AUTOSCALER, cluster.name)


def _last_advice(cluster: Cluster) -> ScalingAdvice | None:
    stored = StoredAdvice.objects.filter(cluster=cluster).first()
    return ScalingAdvice.model_validate(stored.advice) if stored else None


def latest(cluster: Cluster, now: float) -> ScalingAdvice | None:
    """Return the cluster's advice, unless it has none from the last minute."""
    advice = _last_advice(cluster)
    return advice if advice and advice.at > now - ADVICE_FRESH_S else None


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
