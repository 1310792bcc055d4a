"""A tick takes only so many samples. When more wait, it takes each source's newest, and the oldest of all."""

from math import ceil
from typing import NamedTuple

from django.db.models import OuterRef, QuerySet, Subquery

from controlplane.clusters.models import Cluster
from controlplane.telemetry.bulk import listed
from controlplane.telemetry.models import StoredSample
from twin.telemetry.cluster_state import ClusterState

SAMPLES_PER_SOURCE = 2
"""A tick takes this many samples for each source, so that one skipped tick leaves no backlog."""
SPARE_NODE_SAMPLES = 2000
"""A tick also takes as many samples as hold this many nodes, with which it catches up."""
MIN_SPARE_SAMPLES = 20
NODES_IN_A_SMALL_SAMPLE = 8
FOLD_BUDGET_S = 1.2
"""A tick whose fold takes this long still ends within two seconds."""
MIN_CATCH_UP_SHARE = 0.05


class WaitingSample(NamedTuple):
    id: int
    source: str
    at: float
    stored_at: float
    packed: bytes


class Batch(NamedTuple):
    oldest: list[WaitingSample]
    """These are in the order in which they were stored."""
    overtaking: list[WaitingSample] = []
    """Each is the newest of a source that may have others left waiting."""
    backlog_from: float | None = None
    """The oldest sample that is left waiting was taken at this time."""

    @property
    def samples(self) -> list[WaitingSample]:
        return self.oldest + self.overtaking


def waiting(cluster: Cluster) -> QuerySet[StoredSample]:
    """Return the samples that no tick has folded, the oldest first."""
    return StoredSample.objects.filter(cluster_id=cluster.pk, folded=False).order_by("at")


def label_older_rows(cluster: Cluster, now: float) -> None:
    """Fill in the columns that an earlier release's web process leaves empty."""
    unlabelled = StoredSample.objects.filter(cluster_id=None, folded=False)
    if unlabelled.exists():  # On SQLite, even an update of nothing waits for the write lock.
        unlabelled.filter(source__cluster=cluster).update(cluster_id=cluster.pk, stored_at=now)


def next_batch(cluster: Cluster, state: ClusterState, newest_too: bool = True) -> Batch:
    limit = _limit(state)
    if newest_too:
        limit = ceil(limit * state.catch_up_share)
    oldest = _read(waiting(cluster)[:limit])
    if len(oldest) < limit:
        return Batch(sorted(oldest))
    taken = {sample.id for sample in oldest}
    newest = _newest_of_each_source(cluster) if newest_too else []
    overtaking = [sample for sample in newest if sample.id not in taken]
    left = waiting(cluster).exclude(pk__in=listed(sample.id for sample in oldest + overtaking))
    backlog_from = left.values_list("at", flat=True).first()
    if backlog_from is None:
        return Batch(sorted(oldest + overtaking))
    return Batch(sorted(oldest), overtaking, backlog_from)


def next_catch_up_share(share: float, fold_s: float) -> float:
    """After a slow fold, take fewer of the oldest samples, since the live view waits for them too."""
    within_budget = share * FOLD_BUDGET_S / fold_s
    return min(1, max(MIN_CATCH_UP_SHARE, within_budget))


def _limit(state: ClusterState) -> int:
    sources = len(state.sources)
    nodes_per_sample = len(state.nodes) // max(1, sources)
    spare = SPARE_NODE_SAMPLES
    if nodes_per_sample > NODES_IN_A_SMALL_SAMPLE:
        spare = max(MIN_SPARE_SAMPLES, SPARE_NODE_SAMPLES // nodes_per_sample)
    return SAMPLES_PER_SOURCE * sources + spare


def newest_sample(column: str) -> Subquery:
    """Return a column of the newest sample of each source in a query of sources."""
    return Subquery(
        StoredSample.objects.filter(source=OuterRef("pk")).order_by("-at", "-pk").values(column)[:1]
    )


def _newest_of_each_source(cluster: Cluster) -> list[WaitingSample]:
    ids = cluster.sources.values_list(newest_sample("pk"), flat=True)
    unfolded = StoredSample.objects.filter(pk__in=listed(filter(None, ids))).exclude(folded=True)
    return _read(unfolded.exclude(stored_at=None))


def _read(samples: QuerySet[StoredSample]) -> list[WaitingSample]:
    rows = samples.values_list("id", "source__name", "at", "stored_at", "packed")
    return list(map(WaitingSample._make, rows))
