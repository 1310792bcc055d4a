"""Without ticks every agent seems silent, so a cluster's diagnosis must then name the control plane."""

from controlplane.clusters.models import Cluster
from controlplane.outages.readiness import present_outage
from controlplane.telemetry import backlog
from controlplane.telemetry.models import StoredClusterState
from twin.telemetry.diagnosis import Diagnosis
from twin.telemetry.views import STALE_AFTER_S
from twin.units import seconds


def tick_age_s(cluster: Cluster, now: float) -> float | None:
    """Return the time since the cluster's last tick, or None if it has had none."""
    ticked_at = StoredClusterState.objects.filter(cluster=cluster).values_list("ticked_at", flat=True).first()
    return now - ticked_at if ticked_at else None


def diagnose_stall(cluster: Cluster, now: float) -> Diagnosis | None:
    """Return why the cluster's samples do not reach its status, or None if the control plane is not why."""
    age_s = tick_age_s(cluster, now)
    if age_s is not None and age_s <= STALE_AFTER_S:
        return None
    last_tick = "no tick has run" if age_s is None else f"no tick has ended for {seconds(round(age_s))}"
    if outage := present_outage():
        return Diagnosis(
            cause="unknown",
            summary="The control plane cannot store samples, so the cluster's state is not known.",
            evidence=[last_tick],
            next_step=outage.sentence,
        )
    if backlog.waiting(cluster).filter(stored_at__lt=now - STALE_AFTER_S).exists():
        return Diagnosis(
            cause="unknown",
            summary="The control plane's ticks have stopped, so the cluster's state is not known.",
            evidence=["agents' samples have been stored, and wait", last_tick],
            next_step="Check the tick worker, the clock and the task broker, and read their logs.",
        )
    return None
