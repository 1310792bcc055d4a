"""Scored placement weighs a prompt's cached prefix against each engine's load, as llm-d's router does.

An engine gets three scores from 0 to 1, and the highest weighted sum wins. Ties are broken at random.

    prefix:  the share of the prompt in the engine's HBM, plus `dram_weight` times the further share in DRAM
    queue:   1 for the fewest waiting requests in the pool, and 0 for the most
    KV:      the share of the engine's KV space that no request needs

llm-d reads those from the engines. A policy has only the ledger, so it estimates them from what it has sent.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable

from twin.scheduling.engine_map import CacheSizes, EngineId
from twin.scheduling.ledger import EngineLoad, Ledger, NodeLoad, PoolLedger
from twin.scheduling.policies.balanced import Balanced
from twin.scheduling.policies.base import Thresholds
from twin.scheduling.ticket import Ticket
from twin.specs.policy import Switches


class RecentPrefixes:
    """These are the parts of prompts that one cache would hold, if it evicted the least recently sent."""

    def __init__(self) -> None:
        self._key_tokens = OrderedDict[Hashable, int]()
        self._tokens = 0

    def share_of(self, ticket: Ticket) -> float:
        for count, key in enumerate(ticket.prefix):
            if key not in self._key_tokens:
                return count / len(ticket.prefix)
        return 1 if ticket.prefix else 0

    def add(self, ticket: Ticket, capacity_tokens: int) -> None:
        """The last key goes in first, so that a prefix is evicted from its end."""
        key_tokens = self._key_tokens
        tokens_each = max(1, round(ticket.input_tokens / max(1, len(ticket.prefix))))
        for key in reversed(ticket.prefix):
            self._tokens += tokens_each - key_tokens.pop(key, 0)
            key_tokens[key] = tokens_each
        while self._tokens > capacity_tokens:
            _, evicted_tokens = key_tokens.popitem(last=False)
            self._tokens -= evicted_tokens


class PoolScorer:
    def __init__(self, pool: PoolLedger) -> None:
        self.settings = Switches()
        self.sizes = CacheSizes(engine_hbm_tokens=0, node_dram_tokens=0)
        self._pool = pool
        self._in_hbm = defaultdict[EngineId, RecentPrefixes](RecentPrefixes)
        self._in_dram = defaultdict[NodeLoad, RecentPrefixes](RecentPrefixes)
        self._new_tokens = defaultdict[EngineId, deque[float]](deque)
        """An engine's latest prompts were each expected to have this many tokens to compute."""

    def scores(self, ticket: Ticket) -> dict[EngineLoad, float]:
        settings = self.settings
        waiting = {each: self._waiting(each) for each in self._pool.engines.values() if each.in_service}
        most_waiting = max(waiting.values())
        waiting_range = most_waiting - min(waiting.values())
        # The ledger counts a shared prefix once for each request, so an engine can seem more than full.
        full_tokens = max(1, self.sizes.engine_hbm_tokens, *(engine.tokens for engine in waiting))

        scores = {}
        for engine, requests in waiting.items():
            queue_score = (most_waiting - requests) / waiting_range if waiting_range else 1
            kv_score = 1 - engine.tokens / full_tokens
            scores[engine] = (
                settings.prefix_weight * self.prefix_score(ticket, engine)
                + settings.queue_weight * queue_score
                + settings.kv_weight * kv_score
            )
        return scores

    def prefix_score(self, ticket: Ticket, engine: EngineLoad) -> float:
        hbm_share = self._in_hbm[engine.id].share_of(ticket)
        dram_share = self._in_dram[engine.node].share_of(ticket)
        return hbm_share + self.settings.dram_weight * max(0, dram_share - hbm_share)

    def _waiting(self, engine: EngineLoad) -> int:
        """Return how many of the engine's prompts find no room in one step. It takes them in order."""
        new_tokens = self._new_tokens[engine.id]
        while len(new_tokens) > engine.prompts:
            new_tokens.popleft()
        budget_tokens = float(self.settings.batch_tokens)
        for scheduled, tokens in enumerate(new_tokens, start=1):
            budget_tokens -= tokens
            if budget_tokens <= 0:
                return len(new_tokens) - scheduled
        return 0

    def remember(self, ticket: Ticket, engine: EngineLoad) -> None:
        cached_share = max(
            self._in_hbm[engine.id].share_of(ticket), self._in_dram[engine.node].share_of(ticket)
        )
        self._new_tokens[engine.id].append((1 - cached_share) * ticket.input_tokens)
        self._in_hbm[engine.id].add(ticket, self.sizes.engine_hbm_tokens)
        if self.sizes.node_dram_tokens:
            self._in_dram[engine.node].add(ticket, len(engine.node.specs) * self.sizes.node_dram_tokens)


class Scored(Balanced):
    """Decode engines are chosen by load alone, as in `balanced`. No request waits for beta."""

    prefill_rule = "This engine has the best score for cached prefix, waiting requests and free KV space."
    colocated_rule = prefill_rule

    def __init__(self, ledger: Ledger, seed: int = 0) -> None:
        super().__init__(ledger, seed)
        self._scorers = {"prefill": PoolScorer(self.prefill), "colocated": PoolScorer(self.colocated)}

    def follow(self, settings: Switches) -> None:
        for role in self.ledger.pools:
            if scorer := self._scorers.get(role):
                scorer.settings = settings
                scorer.sizes = self.ledger.engine_map.cache_sizes(role)

    def choose_prefill_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        return self._choose(ticket, self._scorers["prefill"])

    def choose_colocated_engine(self, ticket: Ticket, thresholds: Thresholds) -> EngineLoad | None:
        return self._choose(ticket, self._scorers["colocated"])

    def _choose(self, ticket: Ticket, scorer: PoolScorer) -> EngineLoad:
        scores = scorer.scores(ticket)
        best_score = max(scores.values())
        engine = self.random.choice([each for each, score in scores.items() if score == best_score])
        scorer.remember(ticket, engine)
        return engine
