"""Folding stored samples into a cluster's present and its history, exactly once."""

from collections import defaultdict
from typing import Any

from pydantic_core import from_json

from controlplane.clusters.models import Cluster
from controlplane.telemetry import frames, history
from controlplane.telemetry.models import StoredClusterState, StoredSample
from twin.specs.sample import Sample
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.tally import Tally, add_into, seconds_of

MOST_SAMPLES_A_TICK = 2000
FRESH_S = 3
STEERED = "steered"
"""The key by which the history counts the seconds in which an agent placed requests by our plans."""


def watch_of(cluster: Cluster) -> ClusterState:
    stored = StoredClusterState.objects.filter(cluster=cluster).values_list("watch", flat=True).first()
    return ClusterState.model_validate_json(stored or "{}")


def steering_sources(cluster: Cluster) -> list[str]:
    """Return the agents that place the cluster's requests. A probe follows plans too, but places none."""
    followers = cluster.sources.filter(follows_plans=True)
    return list(followers.exclude(kind="probe").values_list("name", flat=True))


def status_now(cluster: Cluster, now: float) -> dict[str, Any]:
    """The last tick's. If ticks have stopped it is worked out afresh, so that nodes still go stale."""
    fresh = StoredClusterState.objects.filter(cluster=cluster, ticked_at__gt=now - FRESH_S)
    stored = fresh.values_list("status", flat=True).first()
    return dict(from_json(stored)) if stored else watch_of(cluster).status(now).model_dump()


def keep(present: StoredClusterState, watch: ClusterState, now: float) -> None:
    present.watch, present.status = watch.model_dump_json(), watch.status(now).model_dump_json()
    present.save()


def fold(cluster: Cluster, now: float) -> ClusterState:
    """Call it in a transaction: its lock keeps other ticks of this cluster out until that ends."""
    present, _ = StoredClusterState.objects.select_for_update().get_or_create(cluster=cluster)
    watch, spans = ClusterState.model_validate_json(present.watch), defaultdict[range, Tally](dict)
    waiting = StoredSample.objects.filter(source__cluster=cluster, folded=False).order_by("pk")
    rows = list(waiting.values_list("pk", "source__name", "at", "packed")[:MOST_SAMPLES_A_TICK])
    steering = set(steering_sources(cluster))
    for _, source, at, packed in rows:
        sample = Sample.unpack(packed)
        tally = watch.add(source, sample, at)
        if source in steering:
            tally[STEERED] = 1
        add_into(spans[seconds_of(sample, at)], tally)
    StoredSample.objects.filter(pk__in=[row[0] for row in rows]).update(folded=True)
    history.add(cluster, spans, now)
    frames.take(cluster, watch, now)
    watch.forget(now)
    present.sequence, present.ticked_at = present.sequence + 1, now
    keep(present, watch, now)
    return watch
