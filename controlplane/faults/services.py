"""The twin agent is sent the faults that are in force, whole, whenever they change."""

import time
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound, Refusal
from controlplane.faults.models import Injection
from twin.specs.definition import MAX_SIMULATED_AGENTS, ClusterDefinition
from twin.specs.fault import MAX_FAULTS, Fault
from twin.specs.messages import Commands, Injected

MOMENT_S = 5
"""How long a flush stays in force, for the agent to hear of it."""
BURST_S = 300


@transaction.atomic
def inject(actor: Actor, name: str, fault: Fault) -> dict[str, Any]:
    """Its `at_s` counts from now."""
    cluster = clusters.lock(actor, name)
    if not cluster.simulated:
        raise Conflict(f"{name} is real, and faults are only for simulated clusters; try one in a what-if")
    fault.require_in(ClusterDefinition.model_validate(rows.document(cluster)).topology())
    others = [each.fault for each in in_force(cluster)]
    if len(others) >= MAX_FAULTS:
        raise Refusal(f"{MAX_FAULTS} faults are in force, which is the most")
    if (fault.agents or 0) + sum(each.get("agents", 0) for each in others) > MAX_SIMULATED_AGENTS:
        raise Refusal(f"bursts may add {MAX_SIMULATED_AGENTS:,} agents at most")
    starts_at = time.time() + fault.at_s
    for_s = MOMENT_S if fault.kind == "flush" else fault.for_s or (BURST_S if fault.kind == "burst" else None)
    injection = cluster.faults.create(
        fault=fault.model_dump(exclude_defaults=True),
        starts_at=starts_at,
        ends_at=for_s and starts_at + for_s,
    )
    _tell(cluster)
    audit.record(actor, "fault.inject", name, after=injection.fault)
    return describe(injection)


@transaction.atomic
def end(actor: Actor, name: str, number: int) -> None:
    cluster = clusters.lock(actor, name)
    if not (injection := next((each for each in in_force(cluster) if each.pk == number), None)):
        raise NotFound(f"{name} has no fault {number} in force")
    injection.ends_at = time.time()
    injection.save()
    _tell(cluster)
    audit.record(actor, "fault.end", name, before=injection.fault)


def in_force(cluster: Cluster) -> QuerySet[Injection]:
    """With those that are yet to start."""
    return cluster.faults.exclude(ends_at__lte=time.time())


def commands(cluster: Cluster) -> Commands:
    now = time.time()
    return Commands(
        faults=[
            Injected(
                id=each.pk,
                fault=each.fault,
                starts_in_s=each.starts_at - now,
                ends_in_s=each.ends_at and each.ends_at - now,
            )
            for each in in_force(cluster)
        ]
    )


def describe(injection: Injection) -> dict[str, Any]:
    times = {"starts_at": injection.starts_at, "ends_at": injection.ends_at}
    return {"id": injection.pk, "fault": injection.fault, "summary": str(Fault(**injection.fault))} | times


def _tell(cluster: Cluster) -> None:
    Cluster.objects.filter(pk=cluster.pk).update(commands=F("commands") + 1)
