"""Prefix affinity sends a prompt back to the engine that last saw it, as cache-aware routers do."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from math import inf
from operator import attrgetter
from typing import Final

from cachetools import FIFOCache

from twin.scheduling.conversations import ConversationStarts, has_requests_to_spare, home_engine
from twin.scheduling.engine_map import EngineId
from twin.scheduling.ledger import EngineLoad, Ledger, PoolLedger
from twin.scheduling.policies.balanced import Balanced
from twin.scheduling.policies.base import Thresholds
from twin.scheduling.ticket import Ticket, TurnEnds

MOST_REMEMBERED_KEYS: Final = 1_000_000
MOST_OPEN_TURNS: Final = 100_000
IMBALANCE_REQUESTS: Final = 64
IMBALANCE_RATIO: Final = 1.5
"""An engine is overloaded past both of these margins over the idlest. They are SGLang's router's defaults."""

prefill_backlog = attrgetter("tokens")
colocated_backlog = attrgetter("prompt_tokens")


class SeenPrefixes:
    """This remembers which of a pool's engines was last sent each part of a prompt."""

    def __init__(self, pool: PoolLedger) -> None:
        self._pool = pool
        # A prompt can have thousands of keys, for which cachetools' LRU is several times too slow.
        self._last_engines = OrderedDict[Hashable, EngineId]()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._last_engines

    def latest_known(self, keys: Sequence[Hashable]) -> Hashable | None:
        for key in reversed(keys):
            if key in self._last_engines:
                return key
        return None

    def engine_of(self, key: Hashable | None) -> EngineLoad | None:
        """Return the engine that last saw the key, if that engine is in service."""
        return self._pool.in_service(self._last_engines.get(key))

    def remember(self, prefix: Sequence[Hashable], engine: EngineLoad) -> None:
        last_engines = self._last_engines
        for key in prefix:
            last_engines[key] = engine.id
            last_engines.move_to_end(key)
        while len(last_engines) > MOST_REMEMBERED_KEYS:
            last_engines.popitem(last=False)


class PoolAffinity:
    """This finds the engine of a pool that is likeliest to have a prompt's prefix in its cache."""

    def __init__(self, ledger: Ledger, pool: PoolLedger) -> None:
        self._ledger = ledger
        self._pool = pool
        self._seen = SeenPrefixes(pool)
        self._starts = ConversationStarts(pool)
        self._open_turns = FIFOCache[Hashable, None](MOST_OPEN_TURNS)
        """No prompt has yet gone on from the turns that end with these keys."""

    def engine_for(self, ticket: Ticket) -> EngineLoad | None:
        second_half = ticket.prefix[len(ticket.prefix) // 2 :]
        ends = ticket.turn_ends
        if ends is None:
            return self._seen.engine_of(self._seen.latest_known(second_half))
        key = self._seen.latest_known(ticket.prefix)
        engine = self._seen.engine_of(key)
        if self._is_next_turn(key, ends):
            return engine
        if ends.first_turn in self._seen:
            # It branches off a known conversation, as each of a prompt's many rollouts does.
            return engine if engine and has_requests_to_spare(engine, self._pool) else None
        if self._ledger.has_peers:
            return home_engine(ends.first_turn, self._pool)
        # A coding agent's sessions all begin with the same tools and system prompt, which must not herd them.
        return engine if engine and key in second_half and self._starts.may_take_another(engine) else None

    def remember(self, ticket: Ticket, engine: EngineLoad) -> None:
        if ends := ticket.turn_ends:
            key = self._seen.latest_known(ticket.prefix)
            if self._is_next_turn(key, ends):
                del self._open_turns[key]
            elif ends.first_turn not in self._seen:
                self._starts.add(engine)
            self._open_turns[ends.this_turn] = None
        self._seen.remember(ticket.prefix, engine)

    def _is_next_turn(self, latest_known_key: Hashable | None, ends: TurnEnds) -> bool:
        is_repeat = ends.this_turn in self._seen
        return latest_known_key in self._open_turns and not is_repeat


class PrefixAffinity(Balanced):
    prefill_rule = (
        "This is the least loaded engine. A prompt that was seen before would return to its engine."
    )
    colocated_rule = prefill_rule

    def __init__(self, ledger: Ledger, seed: int = 0) -> None:
        super().__init__(ledger, seed)
        self._prefill_affinity = PoolAffinity(ledger, self.prefill)
        self._colocated_affinity = PoolAffinity(ledger, self.colocated)

    def choose_prefill_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        """Take the engine that last saw half or more of the prompt, unless it is far busier than another.

        Otherwise take the least loaded engine. Such routers know nothing of read queues, so alpha is unused.
        """
        engine = self._prefill_affinity.engine_for(ticket)
        if engine is None or _should_leave(engine, self.prefill, ticket, thresholds, prefill_backlog):
            engine = super().choose_prefill_engine(ticket, Thresholds(inf, thresholds.beta_tokens))
        if engine:
            self._prefill_affinity.remember(ticket, engine)
        return engine

    def choose_colocated_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        """Take the engine that last saw half or more of the prompt, unless it is far busier than another.

        Otherwise take the least loaded engine. Nothing is held back, since a request that waited for the
        first free engine would lose its cached prefix just when the pool can least afford to recompute it.
        """
        engine = self._colocated_affinity.engine_for(ticket)
        if engine is None or _should_leave(engine, self.colocated, ticket, thresholds, colocated_backlog):
            engine = super().choose_colocated_engine(ticket, Thresholds(thresholds.alpha_tokens, inf))
        if engine:
            self._colocated_affinity.remember(ticket, engine)
        return engine


def _should_leave(
    engine: EngineLoad,
    pool: PoolLedger,
    ticket: Ticket,
    thresholds: Thresholds,
    backlog_tokens: Callable[[EngineLoad], int],
) -> bool:
    """Return whether the ticket does better on another engine than on the one that has its prefix.

    Any ticket leaves an engine with far more requests than the idlest. One whose prefix is mostly in the
    store loses little by moving, so it also leaves an engine with beta more tokens of prompts to compute.
    """
    if engine.requests <= IMBALANCE_REQUESTS and backlog_tokens(engine) <= thresholds.beta_tokens:
        return False
    in_service = [each for each in pool.engines.values() if each.in_service]
    fewest_requests = min(each.requests for each in in_service)
    if engine.requests > max(fewest_requests + IMBALANCE_REQUESTS, fewest_requests * IMBALANCE_RATIO):
        return True
    if ticket.hit_tokens < ticket.reusable_tokens / 2:
        return False
    fewest_tokens = min(map(backlog_tokens, in_service))
    return backlog_tokens(engine) > max(
        fewest_tokens + thresholds.beta_tokens, fewest_tokens * IMBALANCE_RATIO
    )
