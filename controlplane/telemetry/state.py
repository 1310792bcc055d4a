"""Stored samples are folded into their cluster's state and history here, each exactly once."""

from collections import defaultdict
from contextlib import suppress

from pydantic import ValidationError

from controlplane.clusters.models import Cluster
from controlplane.incidents import recording
from controlplane.telemetry import history, node_history
from controlplane.telemetry.declared import declaration, declared_roles, roster_after
from controlplane.telemetry.models import StoredClusterState, StoredSample
from twin.schema import Message
from twin.specs.sample import Sample
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.cluster_state import ClusterState, Status
from twin.telemetry.interpretation import NO_DECLARED_ROLES, DeclaredRoles, lacks_roles
from twin.telemetry.views import SourceView

MAX_SAMPLES_PER_TICK = 2000
STATUS_FRESH_S = 3
"""A tick's stored status is served for this long."""


class _SourcesOnly(Message):
    sources: dict[str, SourceView] = {}


def load_state(cluster: Cluster) -> ClusterState:
    """Return the state as the last tick left it."""
    return ClusterState.model_validate_json(_state_json(cluster)).declared_as(declaration(cluster))


def load_sources(cluster: Cluster) -> dict[str, SourceView]:
    """Return `load_state(cluster).sources`, without the cost of building the rest of the state."""
    return _SourcesOnly.model_validate_json(_state_json(cluster)).sources


def _state_json(cluster: Cluster) -> str:
    return StoredClusterState.objects.filter(cluster=cluster).values_list("state", flat=True).first() or "{}"


def steering_sources(cluster: Cluster) -> list[str]:
    """Return the agents that place the cluster's requests. A probe follows plans too, but places none."""
    followers = cluster.sources.filter(follows_plans=True)
    return list(followers.exclude(kind="probe").values_list("name", flat=True))


def current_status(cluster: Cluster, now: float) -> Status:
    """Return the last tick's status. If ticks have stopped, work it out afresh, so that nodes go stale."""
    fresh = StoredClusterState.objects.filter(cluster=cluster, ticked_at__gt=now - STATUS_FRESH_S)
    if stored := fresh.values_list("status", flat=True).first():
        with suppress(ValidationError):  # during an upgrade, an older worker may store fewer figures
            return Status.model_validate_json(stored)
    return load_state(cluster).status(now)


def lock_state(cluster: Cluster) -> tuple[StoredClusterState, ClusterState]:
    """Return the state's row and the state in it. The row is locked until the transaction ends."""
    row, _ = StoredClusterState.objects.select_for_update().get_or_create(cluster=cluster)
    return row, ClusterState.model_validate_json(row.state).declared_as(declaration(cluster))


def save_state(row: StoredClusterState, state: ClusterState, now: float) -> Status:
    """Store the state with its status, and return that status."""
    status = state.status(now)
    row.state = state.model_dump_json()
    row.status = status.model_dump_json()
    row.save()
    return status


def fold_new_samples(cluster: Cluster, now: float) -> ClusterState:
    """Add the waiting samples to the cluster's state, history and incidents, and return the state.

    Call this in a transaction. Its lock keeps the cluster's other ticks out until that ends.
    """
    row, state = lock_state(cluster)
    cluster.refresh_from_db()  # the cluster may have changed while this waited for the lock
    state.declared_as(declaration(cluster))
    state.roster = roster_after(state.roster, cluster)
    waiting = StoredSample.objects.filter(source__cluster=cluster, folded=False).order_by("pk")
    batch = list(waiting.values_list("id", "source__name", "at", "packed", named=True)[:MAX_SAMPLES_PER_TICK])
    steering = set(steering_sources(cluster))
    for_history = defaultdict[range, ClusterAggregate](ClusterAggregate)
    roles: DeclaredRoles | None = None
    for stored in batch:
        sample = Sample.unpack(stored.packed)
        if roles is None and lacks_roles(sample):
            roles = declared_roles(cluster)
        seconds = state.seconds_for_history(stored.source__name, sample, stored.at)
        aggregate = state.add(stored.source__name, sample, stored.at, roles or NO_DECLARED_ROLES)
        if stored.source__name in steering:
            aggregate.steered_s.add(1)
        if seconds:
            for_history[seconds].merge(aggregate)
    StoredSample.objects.filter(pk__in=[stored.id for stored in batch]).update(folded=True)
    history.add(cluster, for_history, now)
    node_history.take_snapshot(cluster, state, now)
    state.advance(now)
    row.sequence += 1
    row.ticked_at = now
    status = save_state(row, state, now)
    if state.sources:
        recording.record(cluster, [status.diagnosis, *status.other_problems], status.backlog, now)
    return state
