"""Advice is worked out every few seconds. Only a simulated cluster acts on it."""

import time
from contextlib import suppress
from math import lcm
from typing import Any

from django.db import transaction

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound
from controlplane.policies import effective
from controlplane.scaling.models import Resize, StoredAdvice
from twin.control.scaling import ScalingAdvice, Situation, advise
from twin.errors import validated
from twin.schema import with_settings
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import ROLES
from twin.specs.topology import lay_out
from twin.telemetry.cluster_state import EVIDENCE_S, ClusterState

EVERY_S = 5
FRESH_S = 60
AUTOSCALER = Actor("autoscaler", "operator")


def review(cluster: Cluster, watch: ClusterState, now: float) -> None:
    old = latest(cluster, now)
    if old and now < old.at + EVERY_S:
        return
    definition = ClusterDefinition.model_validate(rows.summary(cluster))
    assert definition.cluster
    serving = [
        each.role for each in watch.instances.values() if each.state == "ready" and not each.is_stale(now)
    ]
    declared = {
        role: definition.cluster.pool(role).gpus // definition.cluster.layout(role).gpus for role in ROLES
    }
    in_force = effective.at_present(cluster, watch, now)
    situation = Situation(
        definition.cluster,
        in_force.policy,
        definition.slo,
        definition.scaling,
        watch.figures(now, EVIDENCE_S),
        watch.diagnosis(now).cause,
        declared if cluster.simulated else {role: serving.count(role) or declared[role] for role in ROLES},
    )
    advice = advise(situation, now, old).model_copy(update={"assumptions": in_force.assumptions})
    StoredAdvice.objects.update_or_create(cluster=cluster, defaults={"advice": advice.model_dump()})
    if Resize.objects.filter(cluster=cluster, done_at__lte=now).exists():
        _finish(cluster.name)
    elif cluster.simulated and definition.scaling.automatic:
        with suppress(Conflict):
            apply(AUTOSCALER, cluster.name)


def latest(cluster: Cluster, now: float) -> ScalingAdvice | None:
    stored = StoredAdvice.objects.filter(cluster=cluster).values_list("advice", flat=True).first()
    return ScalingAdvice.model_validate(stored) if stored and stored["at"] > now - FRESH_S else None


def read(actor: Actor, name: str) -> dict[str, Any]:
    cluster = clusters.get(actor, name)
    if (advice := latest(cluster, time.time())) is None:
        cause = (
            "the scheduler has not ticked lately"
            if cluster.serving
            else "its model and sides are not declared"
        )
        raise NotFound(f"{name} has no scaling advice: {cause}")
    under_way = Resize.objects.filter(cluster=cluster).values("nodes", "leaving", "done_at").first()
    return {"basis": "estimated", **advice.model_dump(), "applying": under_way}


@transaction.atomic
def apply(actor: Actor, name: str) -> dict[str, Any]:
    """Nodes that leave a side are drained now. The new sides serve after the drain and the restart."""
    cluster, now = clusters.lock(actor, name), time.time()
    if not cluster.simulated:
        raise Conflict(f"{name} is real, so this is only advice; give its gauges to your autoscaler")
    if Resize.objects.filter(cluster=cluster).exists():
        raise Conflict("the last advice is still being applied")
    definition, advice = ClusterDefinition.model_validate(rows.document(cluster)), latest(cluster, now)
    assert definition.cluster
    if definition.topology() != lay_out(definition.cluster):
        raise Conflict("its nodes are listed by hand, so it cannot be laid out afresh")
    nodes, had = {}, {role: definition.cluster.pool(role).nodes for role in ROLES}
    for role in ROLES:
        size, per_node = definition.cluster.layout(role).gpus, definition.cluster.pool(role).hardware.gpus
        side, whole = advice and advice.side(role), lcm(size, per_node)
        current = side and side.instances * size == had[role] * per_node
        nodes[role] = (
            min(1024, -(-side.advised * size // whole) * whole // per_node) if side and current else had[role]
        )
    if nodes == had:
        raise Conflict("no change of whole nodes is advised")
    leaving = [f"{role}-{number}" for role in ROLES for number in range(nodes[role], had[role])]
    wait_s = definition.scaling.drain_s * bool(leaving) + definition.scaling.restart_s * any(
        nodes[r] > had[r] for r in ROLES
    )
    leaving = sorted(set(leaving) - set(cluster.drained))
    Resize.objects.create(
        cluster=cluster, revision=cluster.revision, nodes=nodes, leaving=leaving, done_at=now + wait_s
    )
    cluster.drained = sorted(cluster.drained + leaving)
    cluster.save(update_fields=["drained"])
    why = "; ".join(
        f"{role}: {advice.side(role).reason}" for role in ROLES if advice and nodes[role] != had[role]
    )
    audit.record(actor, "scaling.apply", name, had, nodes, why)
    return read(actor, name)


@transaction.atomic
def _finish(name: str) -> None:
    cluster = clusters.lock(AUTOSCALER, name)
    if not (resize := Resize.objects.filter(cluster=cluster).first()):
        return
    resize.delete()
    cluster.drained = sorted(set(cluster.drained) - set(resize.leaving))
    cluster.save(update_fields=["drained"])
    if resize.revision == cluster.revision:
        definition = ClusterDefinition.model_validate(rows.summary(cluster))
        assert definition.cluster
        sides = {}
        for role in ROLES:  # an instance keeps its size, even one that had been left to fill its side
            layout = definition.cluster.layout(role)
            sizes = {"dp": layout.dp, "ep": layout.ep} if definition.cluster.model.experts else {}
            sides[f"cluster.{role}"] = {"nodes": resize.nodes[role]} | sizes
        clusters.replace(
            AUTOSCALER, name, validated(ClusterDefinition, with_settings(rows.summary(cluster), sides))
        )
