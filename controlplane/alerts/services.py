"""An alert fires once its condition has lasted, and resolves once that has been gone for half as long."""

from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from controlplane.access.actors import Actor
from controlplane.alerts.models import Alert
from controlplane.alerts.schemas import AlertDetail
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift
from twin.specs.workload import Slo
from twin.telemetry.alert_conditions import AlertKey, active_conditions
from twin.telemetry.cluster_state import ClusterState

RETENTION_S = 90 * 86400


def review(cluster: Cluster, state: ClusterState, now: float) -> None:
    """Open, fire and resolve the cluster's alerts. The tick calls this inside its transaction."""
    summaries = _present_conditions(cluster, state, now)
    is_silent = state.complete_until(now) is None
    for alert in cluster.alerts.filter(resolved_at=None):
        summary = summaries.pop(AlertKey(alert.kind, alert.subject), None)
        if alert.fired_at is None:
            _review_pending(alert, summary, now)
        else:
            # A cluster that reports nothing has not recovered. Only a stale agent can be judged then.
            cannot_tell = is_silent and alert.kind != "stale_agent"
            _review_firing(alert, persists=summary is not None or cannot_tell, now=now)

    Alert.objects.bulk_create(
        Alert(cluster=cluster, kind=kind, subject=subject, summary=summary, started_at=now)
        for (kind, subject), summary in summaries.items()
    )


def _present_conditions(cluster: Cluster, state: ClusterState, now: float) -> dict[AlertKey, str]:
    """Return a summary of each thing that is wrong now, by its kind and subject."""
    summaries = active_conditions(state, Slo.model_validate(cluster.slo), now)
    drift_summary = drift.alert_message(cluster, now) if cluster.serving else None
    if drift_summary:
        summaries[AlertKey("drift", "twin")] = drift_summary
    return summaries


def _review_pending(alert: Alert, summary: str | None, now: float) -> None:
    if summary is None:
        alert.delete()
    elif now >= alert.started_at + settings.TWINPATH.alert_after_s:
        _update(alert, summary=summary, fired_at=now, undelivered=_has_webhook())


def _review_firing(alert: Alert, persists: bool, now: float) -> None:
    if persists:
        if alert.cleared_at is not None:
            _update(alert, cleared_at=None)
    elif alert.cleared_at is None:
        _update(alert, cleared_at=now)
    elif now >= alert.cleared_at + settings.TWINPATH.alert_after_s / 2:
        _update(alert, resolved_at=now, undelivered=_has_webhook())


def _update(alert: Alert, **columns: Any) -> None:
    """Write only these columns, since the webhook's task may be updating the same row."""
    Alert.objects.filter(pk=alert.pk).update(**columns)


def _has_webhook() -> bool:
    return bool(settings.TWINPATH.alert_webhook)


def every(actor: Actor) -> QuerySet[Alert]:
    """Return the alerts that have fired, newest first."""
    actor.require("viewer")
    return Alert.objects.exclude(fired_at=None).select_related("cluster")


def firing() -> QuerySet[Alert]:
    return Alert.objects.exclude(fired_at=None).filter(resolved_at=None)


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
        resolved_at=alert.resolved_at,
    )


def expire(now: float) -> None:
    Alert.objects.filter(resolved_at__lt=now - RETENTION_S).delete()
