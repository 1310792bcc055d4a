"""A sample that has been acknowledged is dropped only here, where that is logged and recorded."""

import logging

from django.db import transaction
from django.db.models import F, QuerySet

from controlplane.clusters.models import Cluster
from controlplane.telemetry.models import DroppedSamples, StoredSample
from controlplane.telemetry.schemas import Dropped

log = logging.getLogger(__name__)


@transaction.atomic
def drop(cluster: Cluster, samples: QuerySet[StoredSample], reason: str, now: float) -> None:
    """Delete the samples. The reason completes a sentence that ends in "because"."""
    count, _ = samples.delete()
    if not count:
        return
    log.error("%s: %d samples were dropped, because %s", cluster.name, count, reason)
    DroppedSamples.objects.get_or_create(cluster=cluster, defaults={"at": now})
    DroppedSamples.objects.filter(cluster=cluster).update(samples=F("samples") + count, at=now, reason=reason)


def dropped(cluster: Cluster) -> Dropped | None:
    row = DroppedSamples.objects.filter(cluster=cluster).values("samples", "at", "reason").first()
    return Dropped(**row) if row else None
