"""Folding stored samples into a cluster's present and its history, exactly once."""

from collections import defaultdict
from functools import lru_cache

from controlplane.clusters.models import Cluster
from controlplane.telemetry import history
from controlplane.telemetry.models import Present, StoredSample, unpack
from twin.telemetry.tally import Tally, add_into, seconds_of
from twin.telemetry.watch import Watch

MOST_SAMPLES_A_TICK = 2000

_parsed = lru_cache(maxsize=2)(Watch.model_validate_json)


def watch_of(cluster: Cluster) -> Watch:
    """Only to be read: callers share it until the next tick."""
    stored = Present.objects.filter(cluster=cluster).values_list("watch", flat=True).first()
    return _parsed(stored or "{}")


def fold(cluster: Cluster, now: float) -> Watch:
    """Call it in a transaction: its lock keeps other ticks of this cluster out until that ends."""
    present, _ = Present.objects.select_for_update().get_or_create(cluster=cluster)
    watch, spans = Watch.model_validate_json(present.watch), defaultdict[range, Tally](dict)
    waiting = StoredSample.objects.filter(source__cluster=cluster, folded=False).order_by("pk")
    rows = list(waiting.values_list("pk", "source__name", "at", "packed")[:MOST_SAMPLES_A_TICK])
    for _, source, at, packed in rows:
        sample = unpack(packed)
        add_into(spans[seconds_of(sample, at)], watch.add(source, sample, at))
    StoredSample.objects.filter(pk__in=[row[0] for row in rows]).update(folded=True)
    history.add(cluster, spans, now)
    watch.forget(now)
    present.watch, present.sequence, present.ticked_at = watch.model_dump_json(), present.sequence + 1, now
    present.save()
    return watch
