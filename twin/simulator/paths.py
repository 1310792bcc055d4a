"""The paths that a request's KV can take: from storage into a prefill GPU, and on to a decode node.

prefill reads:  storage -> prefill's buffer -> prefill's HBM -> decode's buffer
decode reads:   storage -> decode's buffer  -> prefill's HBM; only the new KV goes back
a split read:   part of the cached KV takes each of those
retained KV:    decode's HBM or buffer      -> prefill's HBM, with no read

Those four pass through DRAM buffers. Stock engines have none:

a stock engine: storage or a peer's DRAM -> its own DRAM -> its HBM; from prefill's HBM straight to decode's
"""

from dataclasses import dataclass

from twin.cost.isolation import SUBMIT_S, posts_per_byte
from twin.scheduling.ledger import EngineLoad
from twin.scheduling.ticket import held
from twin.simulator.hardware import SimulatedEngine, SimulatedHardware, SimulatedNode
from twin.simulator.links import Route, carry, part_of
from twin.simulator.request import Request
from twin.simulator.results.record import NO_LOCAL_HITS, LocalHits
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Loading, Switches


class KvPath:
    """A placed request, and the way that its KV takes. Sizes are 0 under a policy whose I/O is free."""

    def __init__(
        self,
        request: Request,
        prefiller: SimulatedEngine,
        decoder: SimulatedEngine,
        is_buffered: bool,
        loading: Loading,
        prompt_bytes: int,
        inbound: Route,
        outbound: Route,
    ) -> None:
        """A path starts with no cached KV to load, and with the whole prompt to send to decode."""
        self.request = request
        self.prefiller = prefiller
        self.decoder = decoder
        self.is_colocated = prefiller is decoder
        """A colocated engine is both the prefiller and the decoder."""
        self.is_buffered = is_buffered
        self.loading = loading
        self.prompt_bytes = prompt_bytes
        self.inbound = inbound
        """The cached KV takes this route into prefill's HBM."""
        self.inbound_bytes = 0
        self.outbound = outbound
        """The KV that decode lacks takes this route out of prefill's HBM."""
        self.outbound_bytes = prompt_bytes
        self.prefill_read_bytes = 0
        self.decode_read_bytes = 0
        self.from_peer: Route = ()
        """This route brings `peer_bytes` of the cached KV into the node's own DRAM, before `inbound`."""
        self.peer_bytes = 0
        self.local_hits = NO_LOCAL_HITS
        self.stored_s = 0.0
        """The request's new blocks will be in the store at this time."""

    @property
    def read_bytes(self) -> int:
        return self.prefill_read_bytes + self.decode_read_bytes

    @property
    def reader(self) -> SimulatedNode:
        """This node reads the cached KV, unless the read is split."""
        return self.decoder.node if self.decode_read_bytes else self.prefiller.node


@dataclass
class _Legs:
    """These are the parts of routes that lie within one engine and its node."""

    load: Route
    """KV moves from the node's buffer into the engine's HBM."""
    forward: Route
    """KV moves from the node's buffer onto the fabric."""
    send: Route
    """KV moves from HBM onto the fabric."""
    receive: Route
    """KV moves from the fabric into HBM."""


class Paths:
    """One of these is made for each plan, since the routes depend on its settings."""

    def __init__(self, cluster: ClusterSpec, hardware: SimulatedHardware, settings: Switches) -> None:
        self._loading = settings.loading
        self._is_buffered = settings.uses_buffers
        self._has_store = cluster.store is not None
        self._engines_by_instance = {
            name: engines
            for pool in hardware.pools.values()
            for name, engines in pool.engines_by_instance.items()
        }
        self._peers = [
            node for node in hardware.nodes() if settings.peer_cache or node.specs[0].role == "prefill"
        ]
        """A colocated engine can pull from these nodes. It goes on with conversations that prefill began."""
        self.has_local_cache = settings.local_cache
        """Prefill engines have prefix caches. Colocated engines always do."""
        self.caches_windows = settings.cache_windows
        self._block_tokens = cluster.block_tokens
        self._token_bytes = 0
        self._state_bytes = 0
        if not settings.free_io:
            self._token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
            self._state_bytes = cluster.model.state_bytes_per_sequence(cluster.kv_dtype)
        widest_tp = max(pool.tp for pool in cluster.pools.values())
        submit_s_per_byte = SUBMIT_S[settings.copy_with] * posts_per_byte(cluster, widest_tp)
        prefill_copies = hardware.pools[cluster.prefilling_role].nodes[0].engines[0].copies
        self._legs = {each: _legs_of(each, prefill_copies, submit_s_per_byte) for each in hardware.engines()}

    def choose(self, request: Request) -> KvPath:
        """Return the path that carries out the dispatcher's decision."""
        prefiller = self._engine_of(held(request.prefills_on))
        decoder = self._engine_of(held(request.decodes_on))
        if prefiller is decoder or not self._is_buffered:
            return self._stock_path(request, prefiller, decoder)
        return self._buffered_path(request, prefiller, decoder)

    def _engine_of(self, load: EngineLoad) -> SimulatedEngine:
        return self._engines_by_instance[load.instance.name][load.id.rank]

    def _buffered_path(
        self, request: Request, prefiller: SimulatedEngine, decoder: SimulatedEngine
    ) -> KvPath:
        local_hits = NO_LOCAL_HITS
        if request.retained_by:
            request.hit_tokens = request.reusable_tokens
        elif self.has_local_cache:
            local_hits = _local_hits(request, prefiller, prefiller.cache.held_tokens(request))
            request.hit_tokens = max(request.stored_tokens, _tokens_in(local_hits))
        prompt_bytes = self.bytes_of(request.input_tokens)
        legs = self._legs[prefiller]
        # The path starts as prefill's read, and the other three are changes to it.
        path = KvPath(
            request,
            prefiller,
            decoder,
            is_buffered=True,
            loading=self._loading,
            prompt_bytes=prompt_bytes,
            inbound=legs.load,
            outbound=legs.send + decoder.into_buffer,
        )
        if request.hit_tokens:
            path.inbound_bytes = self.bytes_of(request.hit_tokens)
            path.prefill_read_bytes = path.inbound_bytes
        if request.retained_by:
            self._use_retained_kv(path)
        elif request.decode_read_tokens and _tokens_in(local_hits) < request.hit_tokens:
            self._read_on_decode(path)
        elif self.has_local_cache:
            self._use_local_caches(path, local_hits)
        return path

    def _stock_path(self, request: Request, prefiller: SimulatedEngine, decoder: SimulatedEngine) -> KvPath:
        """Return a path with no cached prefix yet, since `find_stock_prefix` comes later."""
        prompt_bytes = self.bytes_of(request.input_tokens)
        return KvPath(
            request,
            prefiller,
            decoder,
            is_buffered=False,
            loading="background",
            prompt_bytes=prompt_bytes,
            inbound=prefiller.from_dram,
            outbound=((prefiller.pull, decoder.copies), (decoder.push, decoder.copies)),
        )

    def find_stock_prefix(self, path: KvPath, hbm_tokens: int) -> None:
        """Settle the request's hit, and where it comes from. Each tier supplies what the nearer ones lack."""
        request = path.request
        hits = NO_LOCAL_HITS
        if path.is_colocated or self.has_local_cache:
            hits = _local_hits(request, path.prefiller, hbm_tokens)
        if path.is_colocated and self._peers:
            hits = self._pull_from_peer(path, hits)
        request.hit_tokens = max(request.stored_tokens, _tokens_in(hits))
        self._use_local_caches(path, hits)

    def _pull_from_peer(self, path: KvPath, hits: LocalHits) -> LocalHits:
        """Take more of the prefix from the DRAM of the node that has the most, unless the store has more."""
        request = path.request
        engine = path.prefiller
        if _tokens_in(hits) >= request.most_hit_tokens:
            return hits
        peer = max(self._peers, key=lambda node: node.cache.held_tokens(request))
        peer_tokens = peer.cache.held_tokens(request)
        if peer_tokens <= _tokens_in(hits) or peer_tokens < request.stored_tokens:
            return hits
        sender = peer.engines[engine.node.engines.index(engine) % len(peer.engines)]
        path.from_peer = ((peer.dram, 1.0), (sender.pull, 1.0), *engine.into_buffer)
        path.peer_bytes = self.bytes_of(peer_tokens - _tokens_in(hits))
        return LocalHits(hits.hbm, dram=peer_tokens - hits.hbm)

    def write_prompt(self, path: KvPath, now: float) -> None:
        """Book the prompt's new full blocks, which go to the store while the request decodes."""
        request = path.request
        size_bytes = self._new_block_bytes(request.hit_tokens, request.input_tokens)
        self._write(path, size_bytes, now)

    def write_answer(self, path: KvPath, now: float) -> None:
        """Book the blocks that a finished request's answer has filled, and any fixed state."""
        request = path.request
        all_tokens = request.input_tokens + request.output_tokens
        size_bytes = self._new_block_bytes(request.input_tokens, all_tokens) + self._state_bytes
        self._write(path, size_bytes, now)

    def _write(self, path: KvPath, size_bytes: int, now: float) -> None:
        if size_bytes and self._has_store:
            route = path.decoder.to_storage if path.is_buffered else path.decoder.stock_to_storage
            path.stored_s = carry(route, size_bytes, now)

    def cache_prompt(self, path: KvPath) -> None:
        """Put a computed prompt into its node's DRAM. A stock engine's HBM keeps it when the job leaves."""
        if not (path.is_colocated or self.has_local_cache):
            return
        engine = path.prefiller
        tokens = self.in_full_blocks(path.request.input_tokens)
        engine.is_warm = True
        engine.node.cache.add(path.request, tokens)
        if path.is_buffered:
            engine.cache.add(path.request, tokens)
            engine.cache.shrink_to(engine.hbm.free_bytes)

    def cache_answer(self, path: KvPath) -> None:
        """Put a colocated engine's answer into its node's DRAM. Block ids name only a prompt's blocks."""
        request = path.request
        if path.is_colocated and not request.agent.block_tokens:
            path.decoder.node.cache.add(request, request.input_tokens + request.output_tokens)

    def in_full_blocks(self, tokens: int) -> int:
        return tokens // self._block_tokens * self._block_tokens

    def bytes_of(self, tokens: int) -> int:
        return tokens * self._token_bytes + self._state_bytes

    def _new_block_bytes(self, from_tokens: int, to_tokens: int) -> int:
        block_tokens = self._block_tokens
        return (to_tokens // block_tokens - from_tokens // block_tokens) * block_tokens * self._token_bytes

    def _read_on_decode(self, path: KvPath) -> None:
        request = path.request
        prefill_tokens = request.prefill_read_tokens
        path.prefill_read_bytes = prefill_tokens * self._token_bytes
        path.decode_read_bytes = path.inbound_bytes - path.prefill_read_bytes
        path.outbound_bytes += self._state_bytes - path.decode_read_bytes
        from_decode = self._legs[path.decoder].forward + self._legs[path.prefiller].receive
        if prefill_tokens:
            share = prefill_tokens / request.hit_tokens
            path.inbound = part_of(path.inbound, share) + part_of(from_decode, 1 - share)
        else:
            path.inbound = from_decode

    def _use_retained_kv(self, path: KvPath) -> None:
        decoder = path.decoder
        legs = self._legs[path.prefiller]
        path.local_hits = LocalHits(decode=path.request.hit_tokens)
        path.prefill_read_bytes = 0
        path.inbound = self._legs[decoder].forward + legs.receive
        path.outbound_bytes += self._state_bytes - path.inbound_bytes
        if path.request.pinned_bytes:  # KV in HBM passes through no buffer, either way.
            path.inbound = tuple((link, n) for link, n in path.inbound if link is not decoder.node.dram)
            path.outbound = (*legs.send, (decoder.push, decoder.copies))

    def _use_local_caches(self, path: KvPath, hits: LocalHits) -> None:
        hit_tokens = path.request.hit_tokens
        path.local_hits = hits
        read_tokens = hit_tokens - _tokens_in(hits)
        path.prefill_read_bytes = self.bytes_of(read_tokens) if read_tokens > 0 else 0
        path.inbound_bytes = self.bytes_of(hit_tokens - hits.hbm) if hits.hbm < hit_tokens else 0


def _tokens_in(hits: LocalHits) -> int:
    return hits.hbm + hits.dram + hits.decode


def _local_hits(request: Request, engine: SimulatedEngine, hbm_tokens: int) -> LocalHits:
    """Return the hit in an engine's HBM, and the further hit in its node's DRAM.

    A trace does not say where a first turn's hit was computed. Unless the store has it, it is taken to be a
    prefix that all trajectories share, such as a system prompt, and so to be in any engine that is warm.
    An agent that was at work before the run finds its history on the first engine that it is given, unless
    that has been evicted.
    """
    if request.has_earlier_prefix:
        history = request.agent.earlier_history
        is_system_prompt = not history and engine.is_warm and request.stored_tokens < request.reusable_tokens
        if is_system_prompt or (history and history.in_hbm):
            return LocalHits(hbm=request.reusable_tokens)
        if history and history.in_dram:
            return LocalHits(dram=request.reusable_tokens)
    return LocalHits(hbm=hbm_tokens, dram=max(0, engine.node.cache.held_tokens(request) - hbm_tokens))


def _legs_of(engine: SimulatedEngine, prefill_copies: float, submit_s_per_byte: float) -> _Legs:
    """Return an engine's legs. KV on its way to prefill goes once for each prefill GPU that holds it."""
    submit_copies = (engine.submit, submit_s_per_byte * prefill_copies)
    return _Legs(
        load=(*engine.from_buffer, submit_copies),
        forward=((engine.node.dram, prefill_copies), (engine.pull, prefill_copies), submit_copies),
        send=((engine.pull, 1.0), (engine.submit, submit_s_per_byte)),
        receive=((engine.push, prefill_copies),),
    )
