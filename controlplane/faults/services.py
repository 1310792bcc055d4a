"""The services here inject and end faults. Whenever the faults change, the twin agent is sent all of them."""

import time

from django.db import transaction
from django.db.models import F, QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound, Refusal
from controlplane.faults.models import Injection
from controlplane.faults.schemas import InjectionDetail
from twin.specs.definition import MAX_SIMULATED_AGENTS
from twin.specs.fault import MAX_FAULTS, Fault
from twin.specs.messages import Commands, Injected

FLUSH_S = 5
"""A flush takes no time, but stays in force this long so that the agent hears of it."""
DEFAULT_BURST_S = 300
REPEAT_S = 3
"""The same fault again within this time comes from a second click, and not from a second decision."""


@transaction.atomic
def inject(actor: Actor, name: str, fault: Fault) -> InjectionDetail:
    """Inject a fault into a simulated cluster. The fault's `at_s` counts from now."""
    cluster = clusters.lock(actor, name)
    if not cluster.simulated:
        raise Conflict(f"{name} is real, and faults are only for simulated clusters; try one in a what-if")
    definition = rows.definition(cluster)
    assert definition.cluster
    fault.require_in(definition.topology())
    fault.require_store_in(definition.cluster)
    _require_room_for(fault, cluster)

    starts_at = time.time() + fault.at_s
    duration_s = _duration_s(fault)
    injection = cluster.faults.create(
        fault=fault.model_dump(exclude_defaults=True),
        starts_at=starts_at,
        ends_at=None if duration_s is None else starts_at + duration_s,
    )
    _notify_agent(cluster)
    audit.record(actor, "fault.inject", name, after=injection.fault)
    return describe(injection)


@transaction.atomic
def inject_once(actor: Actor, name: str, fault: Fault) -> InjectionDetail:
    """Inject a fault for a press of a button. If the same one has just been injected, return that instead."""
    cluster = clusters.lock(actor, name)
    recent = in_force(cluster).filter(starts_at__gte=time.time() + fault.at_s - REPEAT_S)
    for injection in recent:
        if Fault.model_validate(injection.fault) == fault:
            return describe(injection)
    return inject(actor, name, fault)


def _require_room_for(fault: Fault, cluster: Cluster) -> None:
    others = [Fault.model_validate(injection.fault) for injection in in_force(cluster)]
    if len(others) >= MAX_FAULTS:
        raise Refusal(f"{MAX_FAULTS} faults are in force, which is the most; end one first")
    burst_agents = sum(each.agents or 0 for each in [*others, fault])
    if burst_agents > MAX_SIMULATED_AGENTS:
        raise Refusal(f"bursts may add {MAX_SIMULATED_AGENTS:,} agents at most; end one, or ask for fewer")


def _duration_s(fault: Fault) -> float | None:
    """Return how long the fault stays in force, or None if it lasts until it is ended."""
    if fault.kind == "flush":
        return FLUSH_S
    if fault.kind == "burst" and fault.for_s is None:
        return DEFAULT_BURST_S
    return fault.for_s


@transaction.atomic
def end(actor: Actor, name: str, number: int) -> None:
    cluster = clusters.lock(actor, name)
    injection = in_force(cluster).filter(pk=number).first()
    if injection is None:
        raise NotFound(f"{name} has no fault {number} in force")
    injection.ends_at = time.time()
    injection.save()
    _notify_agent(cluster)
    audit.record(actor, "fault.end", name, before=injection.fault)


def in_force(cluster: Cluster) -> QuerySet[Injection]:
    """Return the faults that have not ended, including those that have yet to start."""
    return cluster.faults.exclude(ends_at__lte=time.time())


def commands(cluster: Cluster) -> Commands:
    """Return the message for the twin agent. Its times count from now, so the two clocks need not agree."""
    now = time.time()
    faults = [
        Injected(
            id=injection.pk,
            fault=injection.fault,
            starts_in_s=injection.starts_at - now,
            ends_in_s=None if injection.ends_at is None else injection.ends_at - now,
        )
        for injection in in_force(cluster)
    ]
    return Commands(faults=faults)


def describe(injection: Injection) -> InjectionDetail:
    return InjectionDetail(
        id=injection.pk,
        fault=injection.fault,
        summary=str(Fault.model_validate(injection.fault)),
        starts_at=injection.starts_at,
        ends_at=injection.ends_at,
    )


def _notify_agent(cluster: Cluster) -> None:
    """Raise the counter that the web process polls for the agent's socket."""
    Cluster.objects.filter(pk=cluster.pk).update(commands=F("commands") + 1)
