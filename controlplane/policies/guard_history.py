"""A guard reads the history and not the live state, so that it also sees what agents deliver late."""

from itertools import groupby
from math import ceil, floor

from controlplane.clusters.models import Cluster
from controlplane.telemetry import history
from twin.control.guards.readings import Step, joined

STEP_S = 5
MINUTE_S = 60
MAX_BY_SECOND_S = 1200
"""Of a longer range, only about this many of the last seconds are read one by one, and the rest by minute."""


def steps_between(cluster: Cluster, since: float, until: float) -> list[Step]:
    """Return the reported steps of a range, oldest first. They are counted back from its end."""
    end = floor(until)
    by_second_since = ceil(since)
    steps = []
    if end - by_second_since > MAX_BY_SECOND_S:
        by_second_since = ceil((end - MAX_BY_SECOND_S) / MINUTE_S) * MINUTE_S
        steps += _rollups(cluster, MINUTE_S, since, by_second_since)
    seconds = _rollups(cluster, 1, by_second_since, end)
    steps += [joined(list(group)) for _, group in groupby(seconds, lambda each: (each.since - end) // STEP_S)]
    return steps


def _rollups(cluster: Cluster, width_s: int, since: float, until: float) -> list[Step]:
    return [
        Step(start, start + width_s, total.seconds, total.aggregate)
        for start, total in history.whole_rollups(cluster, width_s, since, until)
    ]
