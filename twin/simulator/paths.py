"""The two read paths, hop by hop: from storage to a prefill GPU, and on to a decode GPU."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

from twin.cost.isolation import SUBMIT_S, posts_per_byte
from twin.simulator.hardware import Engine
from twin.simulator.links import Route, carry
from twin.simulator.request import Request
from twin.specs.policy import Switches

if TYPE_CHECKING:
    from twin.simulator.twin import Twin


class Paths:
    """Memory is taken in one order (reader's buffer, decode's buffer, prefill's HBM), so none deadlocks."""

    def __init__(self, twin: "Twin") -> None:
        cluster = twin.cluster
        self.twin, self.clock = twin, twin.clock
        self.local_hit_tokens = Counter[str]()
        self._block_tokens = cluster.storage.block_tokens
        self._model_bytes = (
            cluster.model.kv_bytes_per_token(cluster.kv_dtype),
            cluster.model.state_bytes_per_sequence(cluster.kv_dtype),
        )
        self._posts_per_byte = posts_per_byte(cluster, max(cluster.prefill.tp, cluster.decode.tp))

    def follow(self, switches: Switches) -> None:
        self._loading, self._local_cache = switches.loading, switches.local_cache
        self._token_bytes, self._state_bytes = (0, 0) if switches.free_io else self._model_bytes
        submit_s = SUBMIT_S[switches.copy_with] * self._posts_per_byte
        prefillers, decoders = self.twin.prefill.engines, self.twin.decode.engines
        copies = prefillers[0].copies
        # Each engine's legs of a route, by its number.
        self._loads = [(*each.from_buffer, (each.submit, submit_s * copies)) for each in prefillers]
        self._sends = [((each.pull, 1.0), (each.submit, submit_s)) for each in prefillers]
        self._receives = [((each.push, copies),) for each in prefillers]
        self._forwards = [
            ((each.host.dram, copies), (each.pull, copies), (each.submit, submit_s * copies))
            for each in decoders
        ]

    def bytes_of(self, tokens: int) -> int:
        return tokens * self._token_bytes + self._state_bytes

    def start(self, request: Request) -> None:
        """The scheduler has placed it."""
        request.prefiller = prefiller = self.twin.prefill.engines[request.prefill]
        request.decoder = decoder = self.twin.decode.engines[request.decode]
        request.placed_s = self.clock.now
        request.loading, request.local_hit_tokens = self._loading, (0, 0)
        token_bytes, state_bytes = self._token_bytes, self._state_bytes
        request.prompt_bytes = prompt_bytes = request.input_tokens * token_bytes + state_bytes
        hit_bytes = request.hit_tokens * token_bytes + state_bytes if request.hit_tokens else 0
        request.read_bytes = request.inbound_bytes = hit_bytes
        request.outbound = self._sends[request.prefill] + decoder.into_buffer

        request.prefill_buffer_bytes = 0
        if request.home >= 0:
            self._feed_from_decode(request)
            return
        if request.decode_read_tokens:  # the hit is already in decode's buffer, so only the rest goes back
            request.reader = reader = decoder.host
            if request.prefill_read_tokens:
                self._split(request)
                return
            request.inbound = self._forwards[request.decode] + self._receives[request.prefill]
            request.outbound_bytes = prompt_bytes - hit_bytes + state_bytes
        else:
            request.reader = reader = prefiller.host
            request.inbound = self._loads[request.prefill]
            request.outbound_bytes = prompt_bytes
            if self._local_cache:
                self._use_local_caches(request, prefiller)

            request.prefill_buffer_bytes = request.read_bytes
        if not request.read_bytes:
            request.read_started_s = request.placed_s
            self._read_done(request)
        elif reader.down:
            self.twin.faults.time_out(request)
        else:
            reader.reads.append(request)
            if len(reader.reads) == 1:
                self._reserve_for_read(request)

    def _feed_from_decode(self, request: Request) -> None:
        """The second path without its read. KV in HBM passes through no buffer, either way."""
        decoder, request.reader = request.decoder, request.decoder.host
        request.inbound = self._forwards[request.decode] + self._receives[request.prefill]
        request.outbound_bytes = request.prompt_bytes - request.read_bytes + self._state_bytes
        request.read_bytes, request.read_started_s = 0, request.placed_s
        self.local_hit_tokens["decode"] += request.hit_tokens
        self.twin.retention.hand_over(request)
        decoder.host.fed_bytes += request.inbound_bytes
        if request.pinned_bytes:
            request.inbound = tuple(hop for hop in request.inbound if hop[0] is not decoder.host.dram)
            request.outbound = (*self._sends[request.prefill], (decoder.push, decoder.copies))
        self._read_done(request)

    def _split(self, request: Request) -> None:
        """It takes both buffers first, and then books both links at once."""
        prefiller, decoder = request.prefiller, request.decoder
        if prefiller.host.down or decoder.host.down:
            self.twin.faults.time_out(request)
            return
        request.prefill_buffer_bytes = size = request.prefill_read_tokens * self._token_bytes
        share = request.prefill_read_tokens / request.hit_tokens
        forwards = self._forwards[request.decode] + self._receives[request.prefill]
        request.inbound = _part(self._loads[request.prefill], share) + _part(forwards, 1 - share)
        request.outbound_bytes = request.prompt_bytes - request.read_bytes + size + self._state_bytes
        prefiller.host.buffer.take(
            size, partial(decoder.host.buffer.take, request.prompt_bytes, self._read_both), request
        )

    def _read_both(self, request: Request) -> None:
        request.read_started_s = now = self.clock.now
        size = request.prefill_buffer_bytes
        done_s = max(
            carry(request.prefiller.host.read_route, size, now),
            carry(request.reader.read_route, request.read_bytes - size, now),
            request.agent.stored_s or 0,
        )
        self.clock.at(done_s, self._read_done, request)

    def _use_local_caches(self, request: Request, prefiller: Engine) -> None:
        hit = request.hit_tokens
        in_hbm = min(hit, prefiller.cache.held_tokens(request))
        on_node = max(in_hbm, min(hit, prefiller.host.cache.held_tokens(request)))
        request.local_hit_tokens = in_hbm, on_node - in_hbm
        self.local_hit_tokens.update(hbm=in_hbm, dram=on_node - in_hbm)
        request.read_bytes = 0 if on_node == hit else request.read_bytes - on_node * self._token_bytes
        request.inbound_bytes = 0 if in_hbm == hit else request.inbound_bytes - in_hbm * self._token_bytes

    def _reserve_for_read(self, request: Request) -> None:
        size = request.prompt_bytes if request.decode_read_tokens else request.read_bytes
        request.reader.buffer.take(size, self._read, request)

    def _read(self, request: Request) -> None:
        request.read_started_s = now = self.clock.now
        done_s, stored_s = carry(request.reader.read_route, request.read_bytes, now), request.agent.stored_s
        self.clock.at(stored_s if stored_s and stored_s > done_s else done_s, self._next_read, request)

    def _next_read(self, request: Request) -> None:
        reads = request.reader.reads
        reads.popleft()
        if reads:
            self._reserve_for_read(reads[0])
        self._read_done(request)

    def _read_done(self, request: Request) -> None:
        request.read_done_s = self.clock.now
        self.twin.read_done(request)
        admit = self.twin.prefillers[request.prefiller.instance].admit
        if (request.reader is request.decoder.host and request.read_bytes) or request.pinned_bytes:
            admit(request)
        else:
            request.decoder.host.buffer.take(request.prompt_bytes, admit, request)

    def uncount(self, request: Request) -> None:
        """Hits are counted for requests that complete."""
        in_hbm, in_dram = request.local_hit_tokens
        self.local_hit_tokens.subtract(
            {"hbm": in_hbm, "dram": in_dram, "decode": request.hit_tokens * (request.home >= 0)}
        )

    def prefilled(self, request: Request) -> None:
        prefiller = request.prefiller
        if request.prefill_buffer_bytes:
            prefiller.host.buffer.free(request.prefill_buffer_bytes)
        if self._local_cache:
            tokens = request.input_tokens // self._block_tokens * self._block_tokens
            prefiller.host.cache.keep(request, tokens)
            prefiller.cache.keep(request, tokens)
            prefiller.cache.shrink(prefiller.hbm.capacity_bytes - prefiller.hbm.used_bytes)

    def write_back(self, request: Request) -> float:
        """Books every block that the request filled, and returns when the last is stored."""
        block, tokens = self._block_tokens, request.input_tokens + request.output_tokens
        size = (tokens // block - request.hit_tokens // block) * block * self._token_bytes + self._state_bytes
        return carry(request.decoder.to_storage, size, self.clock.now)


def _part(route: Route, share: float) -> Route:
    return tuple((link, crossings * share) for link, crossings in route)
