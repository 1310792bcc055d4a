"""An alert fires once its condition has lasted, and resolves once that has been gone for half as long."""

from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from controlplane.access.actors import Actor
from controlplane.alerts.models import Alert
from controlplane.alerts.schemas import AlertDetail
from controlplane.clusters.models import Cluster
from controlplane.incidents import services as incidents
from controlplane.incidents.links import range_href
from controlplane.incidents.models import Incident
from controlplane.predictions import drift
from twin.specs.workload import Slo
from twin.telemetry.alert_conditions import (
    INSTANCE_LOST,
    LOSS_KINDS,
    NODE_LOST,
    AlertKey,
    Condition,
    active_conditions,
)
from twin.telemetry.cluster_state import Assessment, ClusterState

RETENTION_S = 90 * 86400
DRIFT_WINDOWS_S = 240
"""The predictions behind a drift alert reach about this far back."""
LOSS_DELAY_SHARE = 0.25
"""A loss does not come and go with the load, so its alert waits for only this share of the usual time."""


def review(cluster: Cluster, state: ClusterState, assessment: Assessment, now: float) -> list[Alert]:
    """Open, fire and resolve the cluster's alerts in the tick's transaction, and return those that fired."""
    conditions = _present_conditions(cluster, state, assessment, now)
    fired = []
    for alert in cluster.alerts.filter(resolved_at=None):
        condition = conditions.pop(AlertKey(alert.kind, alert.subject), None)
        if condition:
            _refresh_text(alert, condition)
        persists = condition is not None or _awaits_a_report(alert, state, now)
        if alert.fired_at is not None:
            _review_firing(alert, persists, now)
        elif not persists:
            alert.delete()
        elif now >= alert.started_at + _delay_s(alert):
            _update(alert, fired_at=now)
            fired.append(alert)
    Alert.objects.bulk_create(
        Alert(cluster=cluster, kind=kind, subject=subject, summary=condition.summary, started_at=now)
        for (kind, subject), condition in conditions.items()
    )
    return fired


def _present_conditions(
    cluster: Cluster, state: ClusterState, assessment: Assessment, now: float
) -> dict[AlertKey, Condition]:
    """Return each thing that is wrong now, by its kind and subject."""
    conditions = active_conditions(state, Slo.model_validate(cluster.slo), now, assessment)
    drift_summary = drift.alert_message(cluster, now) if cluster.serving else None
    # The twin predicts steady traffic on sound hardware, so it is not wrong to miss an incident.
    if drift_summary and not incidents.had_an_event_since(cluster, now - DRIFT_WINDOWS_S):
        conditions[AlertKey("drift", "twin")] = Condition(drift_summary)
    return conditions


def _awaits_a_report(alert: Alert, state: ClusterState, now: float) -> bool:
    """Say whether only telemetry can end the alert. Whatever reports nothing has not recovered."""
    if alert.kind == NODE_LOST:
        node = state.nodes.get(alert.subject)
        if node is None or (alert.fired_at is None and state.is_catching_up(node.source, now)):
            return False
        return node.is_stale(now) and state.roster.expects_node(node.name)
    if alert.kind == INSTANCE_LOST and (instance := state.instances.get(alert.subject)):
        return instance.is_stale(now) and state.roster.expects_instance(instance.name)
    is_silent = state.complete_until(now) is None
    return is_silent and alert.fired_at is not None and alert.kind != "stale_agent"


def _refresh_text(alert: Alert, condition: Condition) -> None:
    columns: dict[str, Any] = {"summary": condition.summary}
    if condition.severity >= alert.worst_severity:
        columns |= {"worst_summary": condition.summary, "worst_severity": condition.severity}
    if any(getattr(alert, name) != value for name, value in columns.items()):
        _update(alert, **columns)


def _review_firing(alert: Alert, persists: bool, now: float) -> None:
    if persists:
        if alert.cleared_at is not None:
            _update(alert, cleared_at=None)
    elif alert.cleared_at is None:
        _update(alert, cleared_at=now)
    elif now >= alert.cleared_at + _delay_s(alert) / 2:
        summary = alert.worst_summary or alert.summary
        _update(alert, summary=summary, resolved_at=now)


def _delay_s(alert: Alert) -> float:
    share = LOSS_DELAY_SHARE if alert.kind in LOSS_KINDS else 1
    return float(share * settings.TWINPATH.alert_after_s)


def _update(alert: Alert, **columns: Any) -> None:
    """Write these columns. Unlike `save`, this lets the alert be deleted with its cluster meanwhile."""
    for name, value in columns.items():
        setattr(alert, name, value)
    Alert.objects.filter(pk=alert.pk).update(**columns)


def every(actor: Actor) -> QuerySet[Alert]:
    """Return the alerts that have fired, newest first."""
    actor.require("viewer")
    return Alert.objects.exclude(fired_at=None).select_related("cluster")


def firing() -> QuerySet[Alert]:
    return Alert.objects.exclude(fired_at=None).filter(resolved_at=None)


def incident_of(alert: Alert) -> Incident | None:
    """Return the incident whose words the alert has or, failing that, the one in which it fired."""
    during = incidents.between(alert.cluster, alert.started_at, alert.cleared_at)
    if alert.resolved_at:
        during = during.order_by("-worst_backlog")
    for incident in during[: incidents.MAX_IN_RANGE]:
        if alert.subject in (incident.cause, *incident.subjects):
            return incident
    ranked = incidents.by_importance(alert.cluster, alert.started_at, alert.fired_at or alert.started_at)
    return ranked[0] if ranked else None


def incident_href(alert: Alert) -> str:
    """Return the path that opens the cluster's Overview at the alert's time, with its incident."""
    incident = incident_of(alert)
    incident_id = incident.pk if incident else None
    return range_href(alert.cluster.name, alert.started_at, alert.cleared_at, incident_id)


def describe(alert: Alert) -> AlertDetail:
    return AlertDetail(
        cluster=alert.cluster.name,
        basis=alert.cluster.basis(),
        state="firing" if alert.resolved_at is None else "resolved",
        id=alert.pk,
        kind=alert.kind,
        subject=alert.subject,
        summary=alert.summary,
        started_at=alert.started_at,
        fired_at=alert.fired_at,
        cleared_at=alert.cleared_at,
        resolved_at=alert.resolved_at,
    )


def expired(now: float) -> QuerySet[Alert]:
    return Alert.objects.filter(resolved_at__lt=now - RETENTION_S)


def expire(now: float) -> None:
    expired(now).delete()
