"""A worker makes the forecasts that guards ask for, since the twin takes seconds and a tick must not."""

import time

from controlplane.policies import effective, guards
from controlplane.policies.models import Guard
from controlplane.predictions.isolation import isolated
from controlplane.predictions.services import observe_stretch
from controlplane.telemetry.state import load_state
from twin.analysis.guard_forecast import forecast
from twin.control.guards.findings import Forecast
from twin.control.guards.outcomes import forecast_interval_s
from twin.specs.policy import Policy


def refresh() -> None:
    """Store a new forecast on each open guard that wants one, and has no recent one."""
    wanting = Guard.objects.filter(outcome="", wants_forecast=True).select_related("revision__cluster")
    for guard in wanting:
        now = time.time()
        if not (guard.revision.cluster.serving and _is_due(guard, now)):
            continue
        with isolated(guard.revision.cluster):
            if made := _forecast_for(guard, now):
                Guard.objects.filter(pk=guard.pk).update(forecast=made.model_dump())


def _is_due(guard: Guard, now: float) -> bool:
    if guard.forecast is None:
        return True
    return now - Forecast.model_validate(guard.forecast).until >= forecast_interval_s(now - guard.since)


def _forecast_for(guard: Guard, now: float) -> Forecast | None:
    cluster = guard.revision.cluster
    previous = cluster.policies.filter(number__lt=guard.revision.number).first()
    if previous is None:  # The cluster has just been deleted.
        return None
    state = load_state(cluster)
    new = effective.current(cluster, state, now)
    old_policy = new.policy
    if effective.is_steered(cluster, state, now):
        old_policy = effective.if_applied(cluster, Policy.model_validate(previous.policy), state, now).policy
    settled_at = guards.watch_of(cluster, guard).settled_at
    return forecast(
        lambda since: observe_stretch(cluster, state, since, now, new), old_policy, settled_at, now
    )
