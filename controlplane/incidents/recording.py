"""Each tick adds its diagnosis to the cluster's incidents."""

from collections.abc import Sequence

from controlplane.clusters.models import Cluster
from controlplane.incidents.models import Incident
from twin.telemetry.cluster_state import DIAGNOSIS_WINDOW_S
from twin.telemetry.diagnosis import EVENT_CAUSES, Diagnosis

SAME_INCIDENT_WITHIN_S = 15
"""A cause that returns within this time continues its incident."""
EARLY_SYMPTOMS_S = DIAGNOSIS_WINDOW_S + 2
"""What was diagnosed this shortly before an event was named is taken for that event's first symptom."""
_ENGINE_CAUSES = ("dead_engines", "failing_engines")
"""A dead instance has the one cause or the other, by whether requests wait for its pool."""


def record(cluster: Cluster, problems: Sequence[Diagnosis], backlog: float, now: float) -> None:
    """Extend or begin an incident for each diagnosis. The tick calls this inside its transaction."""
    # A loss that has lasted through a stop of the control plane is still the same incident.
    earliest = min([now - SAME_INCIDENT_WITHIN_S, *(each.since for each in problems if each.since)])
    for diagnosis in problems:
        alike = cluster.incidents.filter(cause__in=_alike(diagnosis.cause), seen_at__gte=earliest)
        newest_first = list(alike.order_by("-seen_at"))
        if incident := _continued_by(diagnosis, newest_first, now):
            _extend(incident, diagnosis, backlog, now)
        else:
            _begin(cluster, diagnosis, _start_of(diagnosis, newest_first, now), backlog, now)


def _alike(cause: str) -> Sequence[str]:
    return _ENGINE_CAUSES if cause in _ENGINE_CAUSES else [cause]


def _continued_by(diagnosis: Diagnosis, newest_first: list[Incident], now: float) -> Incident | None:
    of_its_subjects = [each for each in newest_first if each.subjects == diagnosis.subjects]
    for incident in of_its_subjects:
        is_recent = incident.seen_at >= now - SAME_INCIDENT_WITHIN_S
        has_lasted = incident is of_its_subjects[0] and incident.seen_at >= (diagnosis.since or now)
        if (is_recent or has_lasted) and not _has_other_advice(incident, diagnosis):
            return incident
    return None


def _has_other_advice(incident: Incident, diagnosis: Diagnosis) -> bool:
    """Say whether the same limit now calls for another step, as it does once the first has been taken."""
    old = Diagnosis.model_validate(incident.diagnosis)
    return old.limit == diagnosis.limit and old.next_step != diagnosis.next_step


def _start_of(diagnosis: Diagnosis, alike: list[Incident], now: float) -> float:
    """Return when the cause began, or else when the last incident that already tells of it ended."""
    told_until = [each.seen_at for each in alike if set(each.subjects) >= set(diagnosis.subjects)]
    return min(now, max([diagnosis.since or now, *told_until]))


def _extend(incident: Incident, diagnosis: Diagnosis, backlog: float, now: float) -> None:
    incident.seen_at = now
    if backlog < incident.worst_backlog:
        incident.save(update_fields=["seen_at"])
        return
    incident.cause = diagnosis.cause
    incident.diagnosis = diagnosis.model_dump()
    incident.worst_at = now
    incident.worst_backlog = backlog
    incident.save()


def _begin(cluster: Cluster, diagnosis: Diagnosis, started_at: float, backlog: float, now: float) -> None:
    just_before = cluster.incidents.filter(started_at__gte=started_at - EARLY_SYMPTOMS_S)
    symptoms = [each for each in just_before if _is_early_symptom(each, diagnosis, now)]
    started_at = min([started_at, *(each.started_at for each in symptoms)])
    cluster.incidents.filter(pk__in=[each.pk for each in symptoms]).delete()
    if diagnosis.cause != "none":
        calm = cluster.incidents.filter(cause="none", started_at__lt=started_at, seen_at__gt=started_at)
        calm.filter(seen_at__gte=now - EARLY_SYMPTOMS_S).update(seen_at=started_at)
    cluster.incidents.create(
        cause=diagnosis.cause,
        started_at=started_at,
        seen_at=now,
        diagnosis=diagnosis.model_dump(),
        worst_at=now,
        worst_backlog=backlog,
    )


def _is_early_symptom(earlier: Incident, diagnosis: Diagnosis, now: float) -> bool:
    """Say whether an incident that has only just begun was this diagnosis, before its cause was clear."""
    if earlier.started_at < now - 2 * EARLY_SYMPTOMS_S:
        return False
    if diagnosis.cause in ("none", "unknown", "recovering"):
        return False
    if earlier.cause in _alike(diagnosis.cause):  # The nodes of a rack fall silent one after another.
        return set(earlier.subjects) < set(diagnosis.subjects)
    if earlier.cause == "unknown":
        return not earlier.subjects
    if diagnosis.cause == "node_lost" and earlier.cause in _ENGINE_CAUSES:  # A gateway is quicker to notice.
        return earlier.seen_at < now
    is_a_limit = earlier.cause not in (*EVENT_CAUSES, "none", "recovering")
    began_with_it = earlier.started_at >= (diagnosis.since or now - EARLY_SYMPTOMS_S)
    return diagnosis.cause in EVENT_CAUSES and is_a_limit and began_with_it
