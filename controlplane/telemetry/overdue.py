"""Samples cannot pile up while ticks fail, or no worker runs them. They go into history without a tick."""

import logging
import time

from django.db.models import Exists, OuterRef

from controlplane.clusters.models import Cluster
from controlplane.outages.causes import outage_of
from controlplane.telemetry import backlog, dropping
from controlplane.telemetry.models import Source, StoredSample
from controlplane.telemetry.state import StateIsBusy, fold_oldest_samples

log = logging.getLogger(__name__)

TICKS_STOPPED_AFTER_S = 60
FOLD_FOR_S = 45
"""Each cluster's samples are folded for at most this long, which is less than the time to the next expiry."""
UNFOLDABLE_KEPT_S = 3600
"""Samples that cannot be folded wait this long for the cause to be mended."""
MAX_WAITING = 2_000_000
"""A cluster's backlog is cut to this many samples, which are about half an hour's of 1,000 nodes."""
EXPIRY_MISSED_AFTER_S = 300


def expiry_has_stopped(now: float) -> bool:
    """Say whether a sample has been kept for much longer than it is while the workers are well."""
    first = StoredSample.objects.order_by("pk").values_list("stored_at", "at").first()
    return first is not None and (first[0] or first[1]) < now - EXPIRY_MISSED_AFTER_S


def clear(now: float) -> None:
    """Fold the samples of the clusters whose ticks have stopped, and drop what must not wait any longer."""
    orphans = ~Exists(Source.objects.filter(pk=OuterRef("source")))
    StoredSample.objects.filter(orphans, folded=False).delete()
    for cluster in Cluster.objects.all():
        backlog.label_older_rows(cluster, now)
        if backlog.waiting(cluster).exists():
            _fold_or_drop(cluster, now)
            _cut_backlog(cluster, now)


def _fold_or_drop(cluster: Cluster, now: float) -> None:
    try:
        _fold_while_ticks_are_stopped(cluster, now)
    except StateIsBusy:
        return
    except Exception as error:
        if outage_of(error):
            raise
        log.exception("%s: samples cannot be added to history", cluster.name)
        too_old = backlog.waiting(cluster).filter(stored_at__lt=now - UNFOLDABLE_KEPT_S)
        dropping.drop(
            cluster, too_old, "they could not be added to history for an hour; the log says why", now
        )


def _fold_while_ticks_are_stopped(cluster: Cluster, now: float) -> None:
    ticking = Cluster.objects.filter(
        pk=cluster.pk, storedclusterstate__ticked_at__gt=now - TICKS_STOPPED_AFTER_S
    )
    deadline = time.monotonic() + FOLD_FOR_S
    while (started_at := time.monotonic()) < deadline and not ticking.exists():
        if not fold_oldest_samples(cluster, now):
            return
        # A tick that finds the state busy gives up, so it must often find it free.
        time.sleep((time.monotonic() - started_at) / 2)


def _cut_backlog(cluster: Cluster, now: float) -> None:
    newest_first = backlog.waiting(cluster).reverse().values_list("at", flat=True)
    for newest_dropped_at in newest_first[MAX_WAITING : MAX_WAITING + 1]:
        excess = backlog.waiting(cluster).filter(at__lte=newest_dropped_at)
        dropping.drop(cluster, excess, f"over {MAX_WAITING:,} were waiting for the cluster's ticks", now)
