"""A batch of stored samples is added to a cluster's state in memory, and then to its history."""

from collections.abc import Iterator
from typing import NamedTuple, cast

from django.utils.functional import SimpleLazyObject

from controlplane.clusters.models import Cluster
from controlplane.telemetry import dropping, history
from controlplane.telemetry.backlog import Batch, WaitingSample
from controlplane.telemetry.bulk import listed
from controlplane.telemetry.declared import declared_roles
from controlplane.telemetry.models import StoredSample
from twin.specs.quick_samples import unpack
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.arrivals import Arrival
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.interpretation import DeclaredRoles


class Fold(NamedTuple):
    """A fold is what is left to store once a state has taken in a batch."""

    batch: Batch
    for_history: dict[range, ClusterAggregate]
    unreadable: list[WaitingSample] = []

    def store(self, cluster: Cluster, now: float) -> None:
        """Call this in the transaction that stores the state."""
        StoredSample.objects.filter(pk__in=listed(each.id for each in self.batch.samples)).update(folded=True)
        history.add(cluster, self.for_history, now)
        if self.unreadable:
            samples = StoredSample.objects.filter(pk__in=listed(each.id for each in self.unreadable))
            reason = f"the control plane could not read them; one was from {self.unreadable[0].source}"
            dropping.drop(cluster, samples, reason, now)


def steering_sources(cluster: Cluster) -> list[str]:
    """Return the agents that place the cluster's requests. A probe follows plans too, but places none."""
    followers = cluster.sources.filter(follows_plans=True)
    return list(followers.exclude(kind="probe").values_list("name", flat=True))


def fold(cluster: Cluster, state: ClusterState, batch: Batch) -> Fold:
    """Add the batch to the state. If this raises an error, the state has taken only a part of it."""
    arrivals = _arrivals(batch, set(steering_sources(cluster)))
    roles = SimpleLazyObject(lambda: declared_roles(cluster))  # Few samples lack their roles.
    for_history = state.add_all(arrivals, cast(DeclaredRoles, roles))
    state.backlog_from = batch.backlog_from
    return Fold(batch, for_history)


def fold_the_readable(cluster: Cluster, state: ClusterState, batch: Batch) -> Fold:
    """Fold the batch without the samples that fail even alone, so that they cannot stop every tick."""
    unreadable = [sample for sample in batch.samples if not _can_be_folded(sample)]
    ids = {sample.id for sample in unreadable}
    readable = batch._replace(
        oldest=[sample for sample in batch.oldest if sample.id not in ids],
        overtaking=[sample for sample in batch.overtaking if sample.id not in ids],
    )
    return fold(cluster, state, readable)._replace(unreadable=unreadable)


def _can_be_folded(stored: WaitingSample) -> bool:
    try:
        ClusterState().add(stored.source, unpack(stored.packed), stored.at)
    except Exception:
        return False
    return True


def _arrivals(batch: Batch, steering: set[str]) -> Iterator[Arrival]:
    """Unpack the samples one by one, so that few are in memory at a time."""
    for samples, overtakes_since in (batch.oldest, None), (batch.overtaking, batch.backlog_from):
        for _, source, at, stored_at, packed in samples:
            yield Arrival(source, unpack(packed), at, stored_at, source in steering, overtakes_since)
