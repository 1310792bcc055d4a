"""Stored samples are folded into their cluster's state and history here, each exactly once."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, Self

from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.models import QuerySet

from controlplane.clusters.models import Cluster
from controlplane.incidents import recording
from controlplane.telemetry import backlog, bulk, folding, node_history
from controlplane.telemetry.declared import declaration, roster_after
from controlplane.telemetry.models import StoredClusterState
from twin.schema import Message
from twin.telemetry.cluster_state import Assessment, ClusterState, Status
from twin.telemetry.stored_state import (
    JsonMembers,
    decode_sources,
    decode_state,
    decode_status,
    encode_state,
    split,
)
from twin.telemetry.views import SourceView

log = logging.getLogger(__name__)

STATUS_FRESH_S = 3
"""A tick's stored status is served for this long, and longer if the tick was slow."""
SLOW_TICKS_AWAITED = 3
"""A slow tick's status must last while it is stored, and then until the next tick has ended."""
MAX_STATUS_FRESH_S = 20


class StateIsBusy(Exception):
    """Another tick is folding the cluster's samples, or has changed its state meanwhile."""


class StateSummary(Message):
    """These few facts of a state are asked for often, so they are stored apart from its megabytes."""

    sequence: int = -1
    """The summary is of the state with this number. An earlier release's worker changes only the state."""
    fresh_for_s: float = STATUS_FRESH_S
    followers: dict[str, SourceView] = {}
    history_until: float | None = None
    """History is read only up to this time, since some samples of later seconds have yet to be added."""
    history_behind_from: float | None = None

    @classmethod
    def of(cls, cluster: Cluster, state: ClusterState, now: float, sequence: int = -1) -> Self:
        followers = cluster.sources.filter(follows_plans=True).values_list("name", flat=True)
        took_s = max(0, time.time() - now)
        return cls(
            sequence=sequence,
            fresh_for_s=min(MAX_STATUS_FRESH_S, STATUS_FRESH_S + SLOW_TICKS_AWAITED * took_s),
            followers={name: state.sources[name] for name in followers if name in state.sources},
            history_until=state.history_until(now) or state.backlog_from,
            history_behind_from=state.history_behind_from(now),
        )

    @property
    def is_from_a_tick(self) -> bool:
        """A summary that was worked out afresh, for lack of a recent tick, has no number."""
        return self.sequence >= 0

    def is_current(self, sequence: int, tick_age_s: float) -> bool:
        return self.sequence == sequence and tick_age_s < self.fresh_for_s


class _StoredState(NamedTuple):
    sequence: int
    json: str


def _row(cluster: Cluster) -> QuerySet[StoredClusterState]:
    return StoredClusterState.objects.filter(cluster=cluster)


def _decode(cluster: Cluster, json: str) -> ClusterState:
    try:
        state = decode_state(json)
    except (ValueError, KeyError) as error:
        # The next samples rebuild nearly all of a state, and history is not in it.
        log.error("%s: the stored state cannot be read, so it starts afresh: %.200s", cluster.name, error)
        state = ClusterState()
    return state.declared_as(declaration(cluster))


def load_state(cluster: Cluster) -> ClusterState:
    """Return the state as the last tick left it."""
    return _decode(cluster, _state_json(cluster))


def load_sources(cluster: Cluster) -> dict[str, SourceView]:
    """Return `load_state(cluster).sources`, without the cost of building the rest of the state."""
    return decode_sources(_state_json(cluster))


def _state_json(cluster: Cluster) -> str:
    return _row(cluster).values_list("state", flat=True).first() or "{}"


def current_summary(cluster: Cluster, now: float) -> StateSummary:
    """Return the last tick's summary. If ticks have stopped, work it out afresh."""
    for sequence, ticked_at, stored in _row(cluster).values_list("sequence", "ticked_at", "summary"):
        summary = StateSummary.model_validate_json(stored)
        if summary.is_current(sequence, now - ticked_at):
            return summary
    return _summary_without_ticks(cluster, load_state(cluster), now)


def current_status(cluster: Cluster, now: float) -> Status:
    return decode_status(summary_and_status(cluster, now)[1], Status)


def summary_and_status(cluster: Cluster, now: float) -> tuple[StateSummary, JsonMembers]:
    """Return those of the last tick. If ticks have stopped, work them out afresh, so that nodes go stale."""
    rows = _row(cluster).values_list("sequence", "ticked_at", "summary", "status")
    for sequence, ticked_at, stored, status in rows:
        summary = StateSummary.model_validate_json(stored)
        members = split(status) if summary.is_current(sequence, now - ticked_at) else {}
        if members.keys() == Status.model_fields.keys():  # Another version's worker may store other figures.
            return summary, members
    state = load_state(cluster)
    return _summary_without_ticks(cluster, state, now), split(state.status(now).model_dump_json())


def _summary_without_ticks(cluster: Cluster, state: ClusterState, now: float) -> StateSummary:
    summary = StateSummary.of(cluster, state, now)
    oldest_waiting = backlog.waiting(cluster).values_list("at", flat=True).first()
    if oldest_waiting is not None and oldest_waiting < now - STATUS_FRESH_S:
        summary.history_behind_from = min(oldest_waiting, summary.history_behind_from or now)
    return summary


def _read_for_change(cluster: Cluster, wait: bool) -> _StoredState:
    """Read the state's row. On PostgreSQL it is then locked until the transaction ends."""
    rows = _row(cluster).select_for_update(skip_locked=not wait).values_list("sequence", "state")
    stored = rows.first()
    if stored is None and not _row(cluster).exists():
        StoredClusterState.objects.get_or_create(cluster=cluster)
        stored = rows.first()
    if stored is None:
        raise StateIsBusy
    return _StoredState(*stored)


def _replace(cluster: Cluster, old: _StoredState, **columns: object) -> None:
    unchanged = {"cluster": cluster.pk, "sequence": old.sequence}
    if not bulk.update(StoredClusterState, unchanged, {"sequence": old.sequence + 1} | columns):
        raise StateIsBusy


def _columns(
    cluster: Cluster, old: _StoredState, state: ClusterState, status: Status, now: float
) -> dict[str, object]:
    return {
        "state": encode_state(state),
        "status": status.model_dump_json(),
        "summary": StateSummary.of(cluster, state, now, old.sequence + 1).model_dump_json(),
    }


@contextmanager
def changing_state(cluster: Cluster) -> Iterator[ClusterState]:
    """Yield the state, and store it as the block leaves it. Call this in a transaction."""
    old = _read_for_change(cluster, wait=True)
    state = _decode(cluster, old.json)
    yield state
    now = time.time()
    _replace(cluster, old, **_columns(cluster, old, state, state.status(now), now))


@contextmanager
def _folding_turn(cluster: Cluster) -> Iterator[_StoredState]:
    """Yield the stored state, or raise `StateIsBusy` at once if another fold has locked it.

    SQLite has one lock for the whole database, which a large fold must not hold while it computes. There,
    a fold finds out only when it stores its result that another has come first.
    """
    with transaction.atomic() if connection.features.has_select_for_update else nullcontext():
        yield _read_for_change(cluster, wait=False)


def _fold(
    cluster: Cluster, old: _StoredState, now: float, newest_too: bool
) -> tuple[ClusterState, folding.Fold]:
    def stored_state() -> ClusterState:
        state = _decode(cluster, old.json)
        state.roster = roster_after(state.roster, cluster)
        return state

    backlog.label_older_rows(cluster, now)
    state = stored_state()
    batch = backlog.next_batch(cluster, state, newest_too)
    try:
        return state, folding.fold(cluster, state, batch)
    except DatabaseError:
        raise
    except Exception:
        log.exception("%s: a sample cannot be folded", cluster.name)
        state = stored_state()
        return state, folding.fold_the_readable(cluster, state, batch)


def fold_new_samples(
    cluster: Cluster, now: float, review: Callable[[ClusterState, Assessment], None] | None = None
) -> ClusterState:
    """Add waiting samples to the cluster's state, history and incidents, and return the state.

    `review` is called in the transaction that stores all that, which no other tick of the cluster overlaps.
    """
    with _folding_turn(cluster) as old:
        cluster.refresh_from_db()
        started = time.perf_counter()
        state, fold = _fold(cluster, old, now, newest_too=True)
        fold_s = time.perf_counter() - started
        state.catch_up_share = backlog.next_catch_up_share(state.catch_up_share, fold_s)
        assessment = state.advance(now)
        status = state.status(now, assessment)
        columns = _columns(cluster, old, state, status, now)
        with transaction.atomic():
            _replace(cluster, old, ticked_at=now, **columns)
            fold.store(cluster, now)
            node_history.take_snapshot(cluster, state, now)
            if state.sources:
                recording.record(cluster, assessment.problems, status.backlog, now)
            if review:
                review(state, assessment)
    return state


def fold_oldest_samples(cluster: Cluster, now: float) -> bool:
    """Add one batch to the state and history with none of a tick's other work, and say whether more wait."""
    with _folding_turn(cluster) as old:
        state, fold = _fold(cluster, old, now, newest_too=False)
        state.forget(now)
        json = encode_state(state)
        with transaction.atomic():
            _replace(cluster, old, state=json)
            fold.store(cluster, now)
    return fold.batch.backlog_from is not None
