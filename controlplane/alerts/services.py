"""An alert fires once its trouble has lasted, and resolves once it has been gone for half as long."""

from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from controlplane.access.actors import Actor
from controlplane.alerts.models import Alert
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift
from twin.specs.workload import Slo
from twin.telemetry.alert_conditions import troubles
from twin.telemetry.cluster_state import ClusterState

KEPT_S = 90 * 86400


def review(cluster: Cluster, watch: ClusterState, now: float) -> None:
    """Call it in the tick's transaction."""
    found, blind = troubles(watch, Slo.model_validate(cluster.slo), now), watch.complete_until(now) is None
    if cluster.serving and (drifting := drift.trouble(cluster, now)):
        found["drift", "twin"] = drifting
    after_s, tell = settings.TWINPATH.alert_after_s, bool(settings.TWINPATH.alert_webhook)
    for alert in cluster.alerts.filter(resolved_at=None):
        summary, row = found.pop((alert.kind, alert.subject), None), Alert.objects.filter(pk=alert.pk)
        if alert.fired_at is None:
            if not summary:
                row.delete()
            elif now >= alert.started_at + after_s:
                row.update(summary=summary, fired_at=now, undelivered=tell)
        elif summary or (blind and alert.kind != "stale_agent"):  # silence is no sign of recovery
            if alert.cleared_at is not None:
                row.update(cleared_at=None)
        elif alert.cleared_at is None:
            row.update(cleared_at=now)
        elif now >= alert.cleared_at + after_s / 2:
            row.update(resolved_at=now, undelivered=tell)
    Alert.objects.bulk_create(
        Alert(cluster=cluster, kind=kind, subject=subject, summary=summary, started_at=now)
        for (kind, subject), summary in found.items()
    )


def every(actor: Actor) -> QuerySet[Alert]:
    actor.require("viewer")
    return Alert.objects.exclude(fired_at=None).select_related("cluster")


def firing() -> QuerySet[Alert]:
    return Alert.objects.exclude(fired_at=None).filter(resolved_at=None)


def describe(alert: Alert) -> dict[str, Any]:
    keys = "id", "kind", "subject", "summary", "started_at", "fired_at", "resolved_at"
    return {
        "cluster": alert.cluster.name,
        "basis": alert.cluster.basis(),
        "state": "firing" if alert.resolved_at is None else "resolved",
    } | {key: getattr(alert, key) for key in keys}


def expire(now: float) -> None:
    Alert.objects.filter(resolved_at__lt=now - KEPT_S).delete()
