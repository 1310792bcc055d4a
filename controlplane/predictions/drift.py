"""The twin's running prediction of each cluster's last minutes, beside what was measured."""

import time
from contextlib import suppress
from typing import Any

from controlplane.access.actors import Actor
from controlplane.access.models import AuditEntry
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.policies import effective
from controlplane.predictions.models import Prediction
from controlplane.predictions.services import WINDOW_S, observed
from controlplane.telemetry.history import total
from controlplane.telemetry.present import watch_of
from twin.analysis.drift import drift_of, drift_trouble
from twin.analysis.observation import ServingMetrics, predict
from twin.errors import InputError

EVERY_S = 55
SETTLE_S, SHORTEST_S = 15, 30
FRESH_S = 300
KEPT_S = 3 * 86400
MOST_POINTS = 1500


def refresh(cluster: Cluster) -> None:
    """Leaves out the time just after a change, and does nothing for a cluster with too little traffic."""
    now = time.time()
    changed = AuditEntry.objects.filter(subject=cluster.name).values_list("at", flat=True).first()
    since = max(now - WINDOW_S, changed.timestamp() + SETTLE_S if changed else 0)
    if now - since < SHORTEST_S or cluster.predictions.filter(until__gt=now - EVERY_S).exists():
        return
    if (in_force := effective.during(cluster, since, now, *total(cluster, since, now, now))) is None:
        return
    with suppress(InputError):
        observation = observed(cluster, watch_of(cluster), since, now, in_force)
        predicted, measured = predict(observation.scenario)[0], observation.measured
        cluster.predictions.create(
            since=since,
            until=now,
            predicted=predicted.model_dump(),
            measured=measured.model_dump(),
            assumptions=observation.assumptions,
            trouble=drift_trouble(predicted, measured, observation.scenario.slo) or "",
        )
    cluster.predictions.filter(until__lt=now - KEPT_S).delete()


def trouble(cluster: Cluster, now: float) -> str | None:
    """One stray prediction is not drift."""
    last = list(cluster.predictions.filter(until__gt=now - FRESH_S).values_list("trouble", flat=True)[:2])
    return last[0] if len(last) == 2 and all(last) else None


def latest(cluster: Cluster) -> dict[str, Any] | None:
    found = cluster.predictions.filter(until__gt=time.time() - FRESH_S).first()
    return describe(found) if found else None


def history(actor: Actor, name: str, since: float | None, until: float | None) -> list[dict[str, Any]]:
    """Oldest first; by default over the last hour."""
    until = time.time() if until is None else until
    rows = clusters.get(actor, name).predictions.filter(
        until__range=(until - 3600 if since is None else since, until)
    )
    return [describe(each) for each in reversed(rows[:MOST_POINTS])]


def describe(prediction: Prediction) -> dict[str, Any]:
    drift = drift_of(ServingMetrics(**prediction.predicted), ServingMetrics(**prediction.measured))
    keys = "since", "until", "predicted", "measured", "assumptions"
    return {key: getattr(prediction, key) for key in keys} | {"drift": drift}
