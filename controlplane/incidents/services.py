"""The services here read the diagnosis of a past time from the incidents that were stored then."""

import time
from collections.abc import Sequence

from django.db.models import F, Q, QuerySet

from controlplane.clusters.models import Cluster
from controlplane.incidents.models import Incident
from controlplane.incidents.schemas import IncidentDetail
from twin.telemetry.diagnosis import EVENT_CAUSES, Diagnosis
from twin.units import seconds

RETENTION_S = 400 * 86400
"""Incidents are kept as long as the history that they explain."""
ONGOING_WITHIN_S = 4
"""An incident lasts for as long as a tick has seen it this lately."""
MIN_LIMIT_S = 5
"""A limit that was met for less time is not listed. A fault is, however brief."""
MIN_UNKNOWN_S = 15
"""The diagnosis cannot tell for a few seconds whenever an agent or an engine starts."""
EDGE_S = 3
"""The diagnosis trails the events by seconds, so an incident must reach this far into a range to count."""
MAX_IN_RANGE = 200

NOT_STORED = Diagnosis(
    cause="unknown",
    summary="No diagnosis was stored for this time.",
    evidence=["the control plane stores its diagnosis as it makes it, and made none then"],
    next_step="",
)


def between(cluster: Cluster, since: float | None, until: float | None) -> QuerySet[Incident]:
    """Return the incidents worth telling of that touch the range, newest first."""
    is_brief = Q(seen_at__lt=F("started_at") + MIN_LIMIT_S) & ~Q(cause__in=EVENT_CAUSES)
    is_briefly_unknown = Q(cause="unknown", seen_at__lt=F("started_at") + MIN_UNKNOWN_S)
    return _touching(cluster, since, until).exclude(Q(cause="none") | is_brief | is_briefly_unknown)


def _touching(cluster: Cluster, since: float | None, until: float | None) -> QuerySet[Incident]:
    incidents = cluster.incidents.all()
    if since is not None:
        incidents = incidents.filter(seen_at__gte=since)
    if until is not None:
        incidents = incidents.filter(started_at__lte=until)
    return incidents


def by_importance(cluster: Cluster, since: float, until: float) -> list[Incident]:
    """Return a range's incidents, with the one that best explains the range first.

    An event, which a store that has just become the limit is too, comes before a limit.
    Then one that began in the range comes before one that it inherits.
    """

    def began_within(incident: Incident) -> bool:
        return incident.started_at >= since - EDGE_S

    def importance(incident: Incident) -> tuple[bool, bool, bool, bool, float]:
        return (
            incident.cause in EVENT_CAUSES or (incident.cause == "store" and began_within(incident)),
            incident.cause != "unknown",
            incident.cause != "recovering",
            began_within(incident),
            _overlap_s(incident, since, until),
        )

    def is_within(incident: Incident) -> bool:
        return _overlap_s(incident, since, until) >= min(EDGE_S, incident.duration_s, (until - since) / 2)

    longest_first = between(cluster, since, until).order_by(F("started_at") - F("seen_at"))[:MAX_IN_RANGE]
    return sorted(filter(is_within, longest_first), key=importance, reverse=True)


def _overlap_s(incident: Incident, since: float, until: float) -> float:
    return min(incident.seen_at, until) - max(incident.started_at, since)


def diagnosis_between(cluster: Cluster, since: float, until: float, ranked: Sequence[Incident]) -> Diagnosis:
    """Return the diagnosis of a range, whose incidents `by_importance` has ranked."""
    if ranked:
        return describe(ranked[0]).diagnosis
    # What remains is calm, or too brief to list. A range this short may well lie within a brief incident.
    stretches = list(_touching(cluster, since, until)[:MAX_IN_RANGE])
    if not stretches:
        return NOT_STORED
    longest = max(stretches, key=lambda each: _overlap_s(each, since, until))
    if longest.cause != "none":
        return describe(longest).diagnosis
    calm_s = sum(_overlap_s(each, since, until) for each in stretches if each.cause == "none")
    return Diagnosis(
        cause="none",
        summary="Nothing limited the cluster.",
        evidence=[f"no limit was found for {seconds(calm_s)} of this range's {seconds(until - since)}"],
        next_step="",
    )


def had_an_event_since(cluster: Cluster, since: float) -> bool:
    """Say whether a fault, a jump in load or a recovery has been diagnosed since then."""
    return _touching(cluster, since, None).filter(cause__in=[*EVENT_CAUSES, "store", "recovering"]).exists()


def describe(incident: Incident) -> IncidentDetail:
    is_ongoing = time.time() - incident.seen_at <= ONGOING_WITHIN_S
    return IncidentDetail(
        id=incident.pk,
        started_at=incident.started_at,
        ended_at=None if is_ongoing else incident.seen_at,
        diagnosis=Diagnosis.model_validate(incident.diagnosis),
        worst_at=incident.worst_at,
    )


def expire(now: float) -> None:
    Incident.objects.filter(seen_at__lt=now - RETENTION_S).delete()
