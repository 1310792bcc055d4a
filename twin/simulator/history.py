"""How much of a prompt has been computed before, and how much of that the shared store still holds.

The first bounds the hit in every tier. The second is one tier's own hit, and bounds no other.
"""

from collections.abc import Hashable

from twin.simulator.caches import PrefixCache, held_tokens
from twin.simulator.request import Agent, Request
from twin.specs.cluster import ClusterSpec


class PrefixHistory:
    """A trace with block ids has its hits worked out here. Any other gives its own, which a flush loses."""

    def __init__(self, cluster: ClusterSpec) -> None:
        token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        self._has_store = cluster.store is not None
        self._computed_blocks: dict[Hashable, int] = {}
        """Each block that has been computed since the last flush has this many tokens."""
        self._finite_store: PrefixCache | None = None
        if cluster.store and cluster.store.capacity_gb:
            self._finite_store = PrefixCache(
                cluster.store.capacity_gb * 1e9, token_bytes, cluster.block_tokens
            )
        self._flushed_s = 0.0

    def look_up(self, request: Request) -> None:
        """Fill in the request's reusable tokens, and those of them that are in the store."""
        request.reusable_tokens = self._reusable_tokens(request)
        request.stored_tokens = self._stored_tokens(request)
        request.hit_tokens = request.stored_tokens

    def add_prompt(self, request: Request) -> None:
        """Record a prompt's blocks, which other agents can hit as soon as it is prefilled."""
        if request.agent.block_tokens:
            for key in request.prefix:
                self._computed_blocks[key] = request.agent.block_tokens
            if self._finite_store:
                self._finite_store.add(request, request.input_tokens)

    def add_answer(self, request: Request, now: float) -> None:
        """Extend the agent's history. Only new blocks are written, so what the store has lost stays lost."""
        agent = request.agent
        agent.history_tokens = request.input_tokens + request.output_tokens
        if not request.reusable_tokens:
            agent.history_since_s = now
        elif agent.history_since_s is None:
            agent.history_since_s = request.times.arrived_s
        store = self._finite_store
        if store and not agent.block_tokens and store.held_tokens(request) >= request.hit_tokens:
            store.add(request, agent.history_tokens)

    def flush(self, now: float) -> None:
        self._flushed_s = now
        self._computed_blocks.clear()
        if self._finite_store:
            self._finite_store.clear()

    def _reusable_tokens(self, request: Request) -> int:
        agent = request.agent
        if agent.block_tokens:
            return held_tokens(self._computed_blocks, request)
        was_flushed = agent.history_since_s is not None and agent.history_since_s < self._flushed_s
        tokens = 0 if was_flushed else agent.turn.hit_tokens
        if agent.caches and tokens < agent.history_tokens:
            _forget_beyond(agent, tokens)
        return tokens

    def _stored_tokens(self, request: Request) -> int:
        store = self._finite_store
        if store is None:
            return request.reusable_tokens if self._has_store else 0
        history = request.agent.earlier_history
        if request.has_earlier_prefix and (history is None or history.in_store):
            store.add(request, request.reusable_tokens)
        tokens = store.held_tokens(request)
        if tokens and not request.agent.block_tokens:  # The hit makes the entry the most recently used.
            store.add(request, tokens)
        return tokens


def _forget_beyond(agent: Agent, tokens: int) -> None:
    """Cut the agent's entries short, since its prompt goes on differently after that many tokens."""
    for cache in agent.caches:
        cache.cut(agent.key, tokens)
