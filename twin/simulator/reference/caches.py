"""Where a prompt's prefix is cached: in an engine's HBM, in a node's DRAM, or in the shared store.

Each tier has its own size and evicts by itself. All that bounds them together is what has been computed.
"""

from typing import NamedTuple

from twin.simulator.reference.hardware import GB, ReferenceEngine, ReferenceHardware, ReferenceNode
from twin.simulator.reference.memory import LruPrefixCache
from twin.simulator.reference.request import ReferenceRequest
from twin.simulator.results.record import LocalHits
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches


class PeerHit(NamedTuple):
    node: ReferenceNode
    tokens: int
    """The node's DRAM has this many tokens of the prefix beyond those that the engine's own node has."""


class CacheTiers:
    def __init__(self, cluster: ClusterSpec, switches: Switches, hardware: ReferenceHardware) -> None:
        token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        self.switches = switches
        self.hardware = hardware
        self.block_tokens = cluster.block_tokens
        self.has_store = cluster.store is not None
        self.computed = LruPrefixCache(token_bytes, self.block_tokens)
        """This has every prefix that has been computed since the last flush. So does a store of any size."""
        self.finite_store: LruPrefixCache | None = None
        self._caches = [engine.prefix_cache for engine in hardware.engines]
        self._caches += [node.prefix_cache for node in hardware.nodes]
        if cluster.store and cluster.store.capacity_gb:
            self.finite_store = LruPrefixCache(token_bytes, self.block_tokens, cluster.store.capacity_gb * GB)
            self._caches.append(self.finite_store)

    def are_used_by(self, engine: ReferenceEngine) -> bool:
        """Return whether the engine has a prefix cache in HBM and DRAM."""
        return engine.role == "colocated" or self.switches.local_cache

    def look_up(self, request: ReferenceRequest) -> None:
        """Work out how much of a new request's prompt has been computed, and how much the store holds."""
        if request.agent.block_tokens:
            request.reusable_tokens = min(self.computed.match(request.prefix), request.input_tokens)
        else:
            self._follow_history(request)
        if self.finite_store:
            request.hit_tokens = min(self.finite_store.match(request.prefix), request.reusable_tokens)
            if request.hit_tokens and not request.agent.block_tokens:
                self.finite_store.insert(request.prefix, request.hit_tokens)
        else:
            request.hit_tokens = request.reusable_tokens if self.has_store else 0

    def local_hits(self, request: ReferenceRequest, engine: ReferenceEngine, hbm_tokens: int) -> LocalHits:
        """Return the hit in an engine's HBM, and the further hit in its node's DRAM.

        A first turn's hit may be the history of an agent that was at work on this engine before the run. Any
        other that the store lacks is taken to be a system prompt, which every warm engine has.
        """
        if not self.are_used_by(engine):
            return LocalHits()
        history = request.agent.earlier_history
        if request.has_earlier_prefix and history:
            if history.in_hbm:
                return LocalHits(hbm=request.reusable_tokens)
            if history.in_dram:
                return LocalHits(dram=request.reusable_tokens)
        elif request.has_earlier_prefix and request.hit_tokens < request.reusable_tokens and engine.is_warm:
            return LocalHits(hbm=request.reusable_tokens)
        hbm_tokens = min(hbm_tokens, request.input_tokens)
        return LocalHits(hbm=hbm_tokens, dram=max(0, _tokens_in_dram(request, engine.node) - hbm_tokens))

    def peer_hit(self, request: ReferenceRequest, engine: ReferenceEngine, own_tokens: int) -> PeerHit | None:
        """Return the node whose DRAM has most of the prefix, unless this node or the store does as well."""
        peers = [node for node in self.hardware.nodes if self.switches.peer_cache or node.role == "prefill"]
        if engine.role != "colocated" or not peers:
            return None
        node = max(peers, key=lambda node: _tokens_in_dram(request, node))
        tokens = _tokens_in_dram(request, node)
        if tokens <= own_tokens or tokens < request.hit_tokens:
            return None
        return PeerHit(node, tokens - own_tokens)

    def add_prompt(self, request: ReferenceRequest, engine: ReferenceEngine) -> None:
        """Keep a computed prompt in the node's DRAM. With block hashes, any agent can now hit it."""
        if self.are_used_by(engine):
            engine.is_warm = True
            engine.node.prefix_cache.insert(request.prefix, self._tokens_in_each_key(request))
        if request.agent.block_tokens:
            self.computed.insert(request.prefix, request.agent.block_tokens)
            if self.finite_store:
                self.finite_store.insert(request.prefix, request.agent.block_tokens)

    def add_prompt_to_hbm(self, request: ReferenceRequest, engine: ReferenceEngine) -> None:
        """Keep a prompt that came through a buffer in whatever HBM no request is using."""
        if self.are_used_by(engine):
            engine.prefix_cache.insert(request.prefix, self._tokens_in_each_key(request))
            engine.prefix_cache.shrink_to(engine.hbm.free_bytes)

    def add_answer(self, request: ReferenceRequest, engine: ReferenceEngine) -> None:
        """Extend the agent's history. Only new blocks are written, so what was lost meanwhile stays lost."""
        if request.agent.block_tokens:  # Block hashes name only a prompt's blocks.
            return
        if engine.role == "colocated":
            engine.node.prefix_cache.insert(request.prefix, request.total_tokens)
        if self.computed.match(request.prefix) >= request.reusable_tokens:
            self.computed.insert(request.prefix, request.total_tokens)
        if self.finite_store and self.finite_store.match(request.prefix) >= request.hit_tokens:
            self.finite_store.insert(request.prefix, request.total_tokens)

    def flush(self) -> None:
        for cache in self.computed, *self._caches:
            cache.clear()
        for engine in self.hardware.engines:
            engine.is_warm = False

    def _follow_history(self, request: ReferenceRequest) -> None:
        """A trace without block hashes gives the hit, unless a flush has lost the agent's history."""
        if request.agent.completed_turns and not self.computed.match(request.prefix):
            request.reusable_tokens = 0
        self.computed.insert(request.prefix, request.reusable_tokens)
        history = request.agent.earlier_history
        if self.finite_store and request.has_earlier_prefix and (history is None or history.in_store):
            self.finite_store.insert(request.prefix, request.reusable_tokens)
        # Past its hit the prompt goes on differently, so the rest of the history is of no more use.
        for cache in self._caches:
            cache.cut(request.agent.number, request.reusable_tokens)

    def _tokens_in_each_key(self, request: ReferenceRequest) -> int:
        return request.agent.block_tokens or request.input_tokens // self.block_tokens * self.block_tokens


def _tokens_in_dram(request: ReferenceRequest, node: ReferenceNode) -> int:
    return min(node.prefix_cache.match(request.prefix), request.input_tokens)
