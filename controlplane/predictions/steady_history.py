"""This module searches a cluster's history for the steady stretches that a calibration is fitted to."""

from math import ceil

from controlplane.clusters.models import Cluster
from controlplane.policies import effective
from controlplane.telemetry import history
from twin.analysis.calibration.steady_stretches import (
    LENGTHS_S,
    Reading,
    Stretch,
    candidates,
    without_overlaps,
)
from twin.specs.definition import ClusterDefinition
from twin.telemetry.aggregates import PREFILLING_ROLES

MINUTE_S = 60


def steady_stretches(
    cluster: Cluster, definition: ClusterDefinition, since: float, until: float, now: float
) -> list[Stretch]:
    """Return steady stretches under one policy, with no overlaps, from the lightest load up."""
    engines = sum(instance.dp for instance in definition.instances if instance.role in PREFILLING_ROLES)
    by_second_since = ceil(now - history.HOUR_S)
    ranges_by_width = {1: (max(since, by_second_since), until)}
    if since < by_second_since:
        # The minutes overlap the seconds, so that no stretch is lost at the boundary between the two.
        ranges_by_width[MINUTE_S] = (since, by_second_since + max(LENGTHS_S) - 1)

    found: list[Stretch] = []
    for width_s, (start, end) in ranges_by_width.items():
        rollups = history.whole_rollups(cluster, width_s, start, end)
        found += candidates([_reading(cluster, *each) for each in rollups], width_s, engines)
    unmixed = [each for each in found if effective.is_steered_throughout_or_never(each.steered_share)]
    return without_overlaps(unmixed, effective.times_of_changes(cluster, since))


def _reading(cluster: Cluster, start: int, total: history.HistoryTotal) -> Reading:
    engines = total.aggregate.engines_of(PREFILLING_ROLES)
    return Reading(
        start=start,
        covered_s=total.seconds,
        requests=sum(each.requests.value or 0 for each in engines),
        engine_s=sum(each.count.value or 0 for each in engines),
        steered_s=effective.steered_s(cluster, total.aggregate, total.seconds),
    )
