"""Which earlier request last used each part of a prompt.

A request uses its whole prefix at once, and its start counts as used last. So in an LRU stack each request
has one stretch of KV, and a later request takes the front of that stretch. That is a reuse.
"""

from array import array
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from twin.analysis.cache_curve.timeline import NO_REQUEST, Ints, Timeline

IDS_SORTED_AT_ONCE = 2_000_000
"""Sorting takes several times the room of what is sorted, so a long trace's ids are sorted in shares."""
_CLASS_SALT = 0x9E3779B97F4A7C15 >> 8
"""Each trace numbers its blocks in its own way, so a class's ids are mixed with its index times this."""


@dataclass(frozen=True)
class Reuses:
    """Each field has an entry for each reuse. A request's reuses are in the order of its prompt."""

    requests: Ints
    sources: Ints
    """The request with this index last used the tokens. It is NO_REQUEST if the trace does not say."""
    offset_tokens: Ints
    """This many tokens come before them in the prompt."""
    hit_tokens: Ints
    """A cache that holds them all supplies this many tokens."""
    moved_tokens: Ints
    """The source's stretch of the stack loses this much room."""
    unit_tokens: Ints
    """A cache holds them in whole units of this size."""

    @property
    def room_tokens(self) -> Ints:
        """A cache needs this much room for them, since a block that is not full takes a whole block's."""
        return -(-self.hit_tokens // self.unit_tokens) * self.unit_tokens


def stored_tokens(timeline: Timeline, block_tokens: int) -> Ints:
    """Return the room that each request's stretch takes when it is new.

    Block ids name only a prompt. Without them a request stores the full blocks of its prompt and answer.
    """
    full_tokens = (timeline.input_tokens + timeline.output_tokens) // block_tokens * block_tokens
    id_tokens = timeline.block_tokens
    blocks = np.maximum(_id_counts(timeline), timeline.input_tokens // id_tokens.clip(1))
    return np.asarray(
        np.where(id_tokens > 0, blocks * id_tokens, np.maximum(full_tokens, timeline.hit_tokens))
    )


def find_reuses(timeline: Timeline, stored: Ints) -> Reuses:
    kinds = [_history_reuses(timeline, stored), _block_reuses(timeline)]
    return Reuses(
        *(np.concatenate([getattr(kind, field.name) for kind in kinds]) for field in fields(Reuses))
    )


def _history_reuses(timeline: Timeline, stored: Ints) -> Reuses:
    """Return the hits that a trace states. Each is the start of what its agent's previous turn stored."""
    requests = np.flatnonzero((timeline.block_tokens == 0) & (timeline.hit_tokens > 0))
    sources = timeline.previous_turns[requests]
    hit_tokens = timeline.hit_tokens[requests]
    return Reuses(
        requests=requests,
        sources=sources,
        offset_tokens=np.zeros_like(requests),
        hit_tokens=hit_tokens,
        moved_tokens=np.where(sources == NO_REQUEST, 0, np.minimum(hit_tokens, stored[sources])),
        unit_tokens=np.ones_like(requests),
    )


def _block_reuses(timeline: Timeline) -> Reuses:
    """Return each run of a prompt's blocks that have the same last user."""
    counts = _id_counts(timeline)
    users = np.arange(len(timeline), dtype=np.int32).repeat(counts)
    last_users = _last_users(_all_ids(timeline, counts), users)

    starts_a_run = np.ones(len(users), bool)
    starts_a_run[1:] = (users[1:] != users[:-1]) | (last_users[1:] != last_users[:-1])
    starts = np.flatnonzero(starts_a_run)
    run_blocks = np.diff(starts, append=len(users))
    is_reuse = last_users[starts] != NO_REQUEST
    starts = starts[is_reuse]

    requests = users[starts].astype(np.int64)
    unit_tokens = timeline.block_tokens[requests]
    offset_tokens = (starts - (counts.cumsum() - counts)[requests]) * unit_tokens
    run_tokens = run_blocks[is_reuse] * unit_tokens
    return Reuses(
        requests=requests,
        sources=last_users[starts].astype(np.int64),
        offset_tokens=offset_tokens,
        hit_tokens=(timeline.input_tokens[requests] - offset_tokens).clip(0, run_tokens),
        moved_tokens=run_tokens,
        unit_tokens=unit_tokens,
    )


def _id_counts(timeline: Timeline) -> Ints:
    return np.fromiter(map(len, timeline.blocks), np.int64, len(timeline))


def _all_ids(timeline: Timeline, counts: Ints) -> Ints:
    joined = array("q")
    for blocks in timeline.blocks:
        joined.extend(blocks)
    ids = np.frombuffer(joined, np.int64)
    if timeline.classes.any():
        return ids ^ (timeline.classes * _CLASS_SALT).repeat(counts)
    return ids


def _last_users(ids: Ints, users: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return the user of each id's previous occurrence, or NO_REQUEST."""
    last_users = np.full(len(ids), NO_REQUEST, np.int32)
    shares = len(ids) // IDS_SORTED_AT_ONCE + 1
    share_of_id = (ids % shares).astype(np.int16)
    for share in range(shares):
        positions = np.flatnonzero(share_of_id == share)
        positions = positions[np.argsort(ids[positions], kind="stable")]
        repeats = ids[positions[1:]] == ids[positions[:-1]]
        last_users[positions[1:][repeats]] = users[positions[:-1][repeats]]
    return last_users
