"""The hops that a request's KV takes. They follow the DualPath paper's two read paths step by step."""

from dataclasses import dataclass

from simpy import Environment

from twin.cost.isolation import SUBMIT_S, posts_per_byte
from twin.simulator.reference.hardware import ReferenceEngine, ReferenceHardware, ReferenceNode
from twin.simulator.reference.links import Flow, Hop, SharedLink
from twin.simulator.reference.request import ReferenceRequest
from twin.simulator.results.record import LocalHits
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches


@dataclass
class RequestPath:
    """The engines that serve one request, and the KV that moves for it."""

    prefiller: ReferenceEngine
    decoder: ReferenceEngine
    local_hits: LocalHits
    prefill_read: Flow
    """This flow goes from the store to prefill's buffer."""
    decode_read: Flow
    """This flow goes from the store to decode's buffer."""
    loads: list[Flow]
    """These flows bring the cached prefix into prefill's HBM, from either buffer or from both."""
    reload: Flow
    """This flow brings in the whole prompt again, for a prompt that is too long to stay in HBM."""
    send: Flow
    """This flow takes what decode lacks of the prompt from prefill's HBM to decode."""
    copy_in: Flow
    """This flow takes the whole prompt from decode's buffer, where it needs that much room, to its HBM."""


class PathFinder:
    def __init__(
        self, env: Environment, cluster: ClusterSpec, switches: Switches, hardware: ReferenceHardware
    ) -> None:
        self.env = env
        self.hardware = hardware
        self.token_bytes = 0 if switches.free_io else cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        self.state_bytes = 0 if switches.free_io else cluster.model.state_bytes_per_sequence(cluster.kv_dtype)
        widest_tp = max(pool.tp for pool in cluster.pools.values())
        self.posting_s_per_byte = SUBMIT_S[switches.copy_with] * posts_per_byte(cluster, widest_tp)
        self.transfer_efficiency = cluster.calibration.transfer_efficiency

    def bytes_of(self, tokens: int) -> int:
        """Return the size of a prefix outside a GPU, with the state of any layers that have one."""
        return tokens * self.token_bytes + self.state_bytes if tokens else 0

    def find(self, request: ReferenceRequest) -> RequestPath:
        """Turn the dispatcher's decision into flows."""
        prefiller = self.hardware.pools["prefill"].engines[request.placed_on["prefill"].id]
        decoder = self.hardware.pools["decode"].engines[request.placed_on["decode"].id]
        local_hits = self._local_hits(request, prefiller)

        # Each cached token comes from decode or from prefill's node. Any fixed state comes with the last.
        tokens_at_decode = request.read_tokens["decode"] + local_hits.decode
        if tokens_at_decode:
            prefill_read_bytes = request.read_tokens["prefill"] * self.token_bytes
            prefill_load_bytes = prefill_read_bytes
        else:
            prefill_read_bytes = self.bytes_of(request.hit_tokens - local_hits.hbm - local_hits.dram)
            prefill_load_bytes = self.bytes_of(request.hit_tokens - local_hits.hbm)

        prompt_bytes = self.bytes_of(request.input_tokens)
        stays_in_hbm = bool(request.pinned_bytes)
        loading = self._stream(prefiller, prefiller.copies)
        from_prefill = [loading, self._posting(prefiller, prefiller.copies), *self._buffer_to_hbm(prefiller)]
        from_decode = [loading, *self._decode_to_prefill(decoder, prefiller, stays_in_hbm)]
        to_decode = self._prefill_to_decode(prefiller, decoder, stays_in_hbm)
        copy_in = [self._stream(decoder, decoder.copies), *self._buffer_to_hbm(decoder)]
        return RequestPath(
            prefiller,
            decoder,
            local_hits,
            prefill_read=Flow(self._store_to_buffer(prefiller.node), prefill_read_bytes),
            decode_read=Flow(
                self._store_to_buffer(decoder.node), self.bytes_of(request.read_tokens["decode"])
            ),
            loads=[
                Flow(from_prefill, prefill_load_bytes),
                Flow(from_decode, self.bytes_of(tokens_at_decode)),
            ],
            reload=Flow(from_decode if tokens_at_decode else from_prefill, prompt_bytes),
            send=Flow(to_decode, prompt_bytes - tokens_at_decode * self.token_bytes),
            copy_in=Flow(copy_in, 0 if stays_in_hbm else prompt_bytes),
        )

    def hbm_to_buffer(self, engine: ReferenceEngine) -> list[Hop]:
        return [Hop(engine.nic_read), Hop(engine.nic_write), Hop(engine.node.dram)]

    def hbm_to_store(self, engine: ReferenceEngine) -> list[Hop]:
        node = engine.node
        return [*self.hbm_to_buffer(engine), Hop(node.dram), Hop(node.storage_out), Hop(self.hardware.store)]

    def _store_to_buffer(self, node: ReferenceNode) -> list[Hop]:
        return [Hop(self.hardware.store), Hop(node.storage_in), Hop(node.dram)]

    def _buffer_to_hbm(self, engine: ReferenceEngine) -> list[Hop]:
        """Even a copy inside a node goes through the GPU's compute NIC, so that collectives can go first."""
        return [Hop(link, engine.copies) for link in (engine.node.dram, engine.nic_read, engine.nic_write)]

    def _decode_to_prefill(
        self, decoder: ReferenceEngine, prefiller: ReferenceEngine, from_hbm: bool
    ) -> list[Hop]:
        copies = prefiller.copies
        source = [] if from_hbm else [Hop(decoder.node.dram, copies)]
        fabric = [Hop(decoder.nic_read, copies), Hop(prefiller.nic_write, copies)]
        return [self._posting(decoder, copies), *source, *fabric]

    def _prefill_to_decode(
        self, prefiller: ReferenceEngine, decoder: ReferenceEngine, into_hbm: bool
    ) -> list[Hop]:
        sending = [self._stream(prefiller), self._posting(prefiller), Hop(prefiller.nic_read)]
        if into_hbm:
            return [*sending, Hop(decoder.nic_write, decoder.copies)]
        return [*sending, Hop(decoder.nic_write), Hop(decoder.node.dram)]

    def _posting(self, engine: ReferenceEngine, copies: float = 1) -> Hop:
        return Hop(engine.posting, copies * self.posting_s_per_byte)

    def _stream(self, engine: ReferenceEngine, copies: float = 1) -> Hop:
        """One request's transfer reaches only a part of a NIC's rate, as if through a link of its own."""
        return Hop(SharedLink(self.env, engine.nic_read.bytes_per_s * self.transfer_efficiency), copies)

    def _local_hits(self, request: ReferenceRequest, prefiller: ReferenceEngine) -> LocalHits:
        """Return the hits that need no read. Prefill looks in its own caches only if it is the one reader."""
        if request.retained_by:
            return LocalHits(decode=request.hit_tokens)
        if request.read_tokens["decode"]:
            return LocalHits()
        in_hbm = min(request.hit_tokens, prefiller.prefix_cache.match(request.prefix))
        in_dram = min(request.hit_tokens, prefiller.node.prefix_cache.match(request.prefix))
        return LocalHits(hbm=in_hbm, dram=max(0, in_dram - in_hbm))
