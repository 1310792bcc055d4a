"""These services predict each cluster's last minutes, and keep the predictions beside the measurements."""

import time

from controlplane import side_process
from controlplane.access.actors import Actor
from controlplane.access.models import AuditEntry
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.policies import effective
from controlplane.predictions.models import Pause, Prediction
from controlplane.predictions.schemas import DriftPoint
from controlplane.predictions.services import WINDOW_S, observe_stretch
from controlplane.telemetry.history import DAY_S, HOUR_S, total
from controlplane.telemetry.state import load_state
from twin.analysis.drift import drift_of, drift_warning
from twin.analysis.observation import MIN_REQUESTS, Observation, what_to_declare
from twin.analysis.prediction import predict
from twin.analysis.serving_metrics import ServingMetrics
from twin.errors import InputError

MIN_INTERVAL_S = 55
"""The task runs every 15 s, so this gives one prediction a minute."""
SETTLING_S = 15
"""The cluster is not steady for this long after a change, so that time is left out."""
MIN_STRETCH_S = 30
FRESH_S = 300
"""An older prediction than this says nothing about the cluster's present."""
RETENTION_S = 3 * DAY_S
MAX_POINTS = 1500
PREDICTIONS_FOR_ALERT = 2
"""This many predictions in a row must drift before an alert fires, because one alone may be noise."""


def refresh(cluster: Cluster) -> None:
    """Store a prediction of the cluster's last minutes, if one is due and the cluster has been steady."""
    now = time.time()
    if cluster.predictions.filter(until__gt=now - MIN_INTERVAL_S).exists():
        return
    history_end = load_state(cluster).history_end(now)
    since = max(history_end - WINDOW_S, _settled_at(cluster))
    if history_end - since < MIN_STRETCH_S:
        return
    try:
        _store_prediction(cluster, _observe(cluster, since, now), since, now)
    except InputError as error:
        Pause.objects.update_or_create(cluster=cluster, defaults={"reason": str(error)})
    else:
        Pause.objects.filter(cluster=cluster).delete()
    cluster.predictions.filter(until__lt=now - RETENTION_S).delete()


def alert_message(cluster: Cluster, now: float) -> str | None:
    """Return the latest drift warning if the latest predictions all have one, or else None."""
    fresh = cluster.predictions.filter(until__gt=now - FRESH_S)
    warnings = list(fresh.values_list("trouble", flat=True)[:PREDICTIONS_FOR_ALERT])
    if len(warnings) == PREDICTIONS_FOR_ALERT and all(warnings):
        return warnings[0]
    return None


def latest(cluster: Cluster) -> DriftPoint | None:
    """Return the cluster's latest prediction, or None if it has no fresh one."""
    prediction = cluster.predictions.filter(until__gt=time.time() - FRESH_S).first()
    return _drift_point(prediction) if prediction else None


def history(actor: Actor, name: str, since: float | None, until: float | None) -> list[DriftPoint]:
    """Return the cluster's predictions, oldest first, by default for the last hour."""
    if until is None:
        until = time.time()
    if since is None:
        since = until - HOUR_S
    newest_first = clusters.get(actor, name).predictions.filter(until__range=(since, until))
    return [_drift_point(prediction) for prediction in reversed(newest_first[:MAX_POINTS])]


def why_paused(cluster: Cluster) -> str | None:
    """Return why the twin has stopped predicting the cluster, or None if its last attempt succeeded."""
    pause = Pause.objects.filter(cluster=cluster).first()
    return f"the twin is making no predictions: {pause.reason}" if pause else None


def what_a_prediction_needs(cluster: Cluster) -> str:
    if not cluster.serving:
        return what_to_declare(cluster.name, load_state(cluster).shape())
    return f"a prediction needs a minute of steady traffic, with at least {MIN_REQUESTS} requests"


def _settled_at(cluster: Cluster) -> float:
    changed_at = AuditEntry.objects.filter(subject=cluster.name).values_list("at", flat=True).first()
    return changed_at.timestamp() + SETTLING_S if changed_at else 0


def _observe(cluster: Cluster, since: float, now: float) -> Observation:
    aggregate, span_s = total(cluster, since, now, now)
    in_force = effective.during(cluster, since, now, aggregate, span_s)
    if in_force is None:
        raise InputError("the policy changed, or a gateway came or went, in the last two minutes")
    return observe_stretch(cluster, load_state(cluster), since, now, in_force)


def _store_prediction(cluster: Cluster, observation: Observation, since: float, until: float) -> None:
    predicted = side_process.call(predict, observation.scenario).metrics
    cluster.predictions.create(
        since=since,
        until=until,
        predicted=predicted.model_dump(),
        measured=observation.measured.model_dump(),
        assumptions=observation.assumptions,
        trouble=drift_warning(predicted, observation.measured, observation.scenario.slo) or "",
    )


def _drift_point(prediction: Prediction) -> DriftPoint:
    predicted = ServingMetrics.model_validate(prediction.predicted)
    measured = ServingMetrics.model_validate(prediction.measured)
    return DriftPoint(
        since=prediction.since,
        until=prediction.until,
        predicted=predicted,
        measured=measured,
        assumptions=prediction.assumptions,
        drift=drift_of(predicted, measured),
    )
