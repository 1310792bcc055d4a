"""The changes and faults that the time charts mark."""

import math
from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

from django.db.models import F

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.access.models import AuditEntry
from controlplane.clusters.models import Cluster
from controlplane.faults.models import Injection
from controlplane.pods import services as pods
from dashboard.cluster.time_range import ViewedRange
from twin.specs.fault import Fault

MAX_EVENTS = 30
"""The charts and the timeline show at most this many changes, and this many faults."""
MAX_POD_EVENTS = 10
"""Pods change often, so their changes are counted apart, and push out no other."""
POLICY_ACTIONS = ("policy.change", "policy.rollback")
OTHER_ACTION_LABELS = {
    "node.drain": "node drained",
    "node.return": "node back in service",
    "node.remove": "node removed",
    "instance.drain": "instance drained",
    "instance.return": "instance back in service",
    "instance.add": "instance added",
    "instance.remove": "instance removed",
    "scaling.apply": "scaled",
    "cluster.change": "cluster edited",
    "cluster.adopt": "hosts adopted",
    pods.ACTION: "pods changed",
}


class ChartEvent(NamedTuple):
    at: float
    label: str
    is_fault: bool
    until: float | None = None
    """An instant has no end. A fault that lasts until someone ends it has infinity."""


def events_in(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> list[ChartEvent]:
    """Return the changes and faults that touch the range, oldest first. A fault may end after the range."""
    events = _changes(actor, cluster, viewed) + faults_in(cluster, viewed)
    return sorted(events, key=lambda event: event.at)


def newest_changes(
    actor: Actor, cluster: Cluster, viewed: ViewedRange, actions: Collection[str]
) -> list[AuditEntry]:
    """Return the audit log's newest entries in the range that have one of these actions."""
    created_at = cluster.policies.get(number=1).created_at  # An earlier cluster may have had the same name.
    entries = audit.entries(actor).filter(
        subject=cluster.name,
        at__gte=max(created_at, datetime.fromtimestamp(viewed.since, UTC)),
        at__lte=datetime.fromtimestamp(viewed.until, UTC),
        action__in=actions,
    )
    of_pods = entries.filter(action=pods.ACTION)[:MAX_POD_EVENTS]
    others = entries.exclude(action=pods.ACTION)[:MAX_EVENTS]
    return sorted([*of_pods, *others], key=lambda entry: -entry.pk)


def _changes(actor: Actor, cluster: Cluster, viewed: ViewedRange) -> list[ChartEvent]:
    entries = newest_changes(actor, cluster, viewed, [*POLICY_ACTIONS, *OTHER_ACTION_LABELS])
    return [ChartEvent(entry.at.timestamp(), _label(entry), is_fault=False) for entry in entries]


def _label(entry: AuditEntry) -> str:
    if entry.action in POLICY_ACTIONS:
        return _policy_label(entry)
    return OTHER_ACTION_LABELS[entry.action]


def _policy_label(entry: AuditEntry) -> str:
    old_preset = (entry.before or {}).get("preset")
    preset = (entry.after or {})["preset"]
    if entry.action == "policy.rollback":
        return f"rolled back to {preset}"
    return f"{preset} tuned" if preset == old_preset else f"{preset} applied"


def faults_in(cluster: Cluster, viewed: ViewedRange) -> list[ChartEvent]:
    overlapping = cluster.faults.filter(starts_at__lte=viewed.until).exclude(ends_at__lt=viewed.since)
    # A fault that was ended before it was due never began.
    begun = overlapping.exclude(ends_at__lt=F("starts_at"))
    return [_fault_event(injection) for injection in begun.reverse()[:MAX_EVENTS]]


def _fault_event(injection: Injection) -> ChartEvent:
    fault = Fault.model_validate(injection.fault)
    if fault.kind == "flush":  # A flush is instantaneous, so its end means nothing.
        return ChartEvent(injection.starts_at, str(fault), is_fault=True)
    until = math.inf if injection.ends_at is None else injection.ends_at
    return ChartEvent(injection.starts_at, str(fault), is_fault=True, until=until)
