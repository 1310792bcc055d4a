"""KV that decode nodes keep between turns, in memory that no request wants."""

from collections import OrderedDict
from collections.abc import Hashable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from twin.simulator.hardware import Engine
from twin.simulator.links import Memory, carry
from twin.simulator.request import Request

if TYPE_CHECKING:
    from twin.simulator.twin import Twin


class Kept(NamedTuple):
    engine: Engine
    tokens: int
    until_s: float
    memory: Memory
    size_bytes: int


class Retention:
    """What HBM cannot hold moves to the spare part of the node's buffer, and from there it is dropped.

    With `keep_in: dram`, as with the connector, KV goes to the buffer at once and is never kept in HBM.

    The newest entry goes first. Agents come back in turn, so the oldest is the next to be wanted.
    """

    def __init__(self, twin: "Twin") -> None:
        self.twin, self.clock = twin, twin.clock
        self._kept: dict[Hashable, Kept] = {}
        memories = [each.hbm for each in twin.decode.engines] + [each.buffer for each in twin.decode.hosts]
        self._keys = {memory: OrderedDict[Hashable, None]() for memory in memories}
        for memory in memories:
            memory.reclaim = partial(self._reclaim, memory)

    def keep(self, request: Request) -> None:
        """It has just finished, and left its HBM."""
        key = request.prefix[-2:][0]  # a prompt's last block may be partial, so that no later prompt has it
        self._drop(key)
        engine, tokens = request.decoder, request.input_tokens + request.output_tokens
        switches = self.twin.dispatcher.plan.switches
        kept = Kept(engine, tokens, self.clock.now + switches.keep_s, engine.hbm, request.hbm_bytes)
        if switches.keep_in == "dram" or not self._hold(key, kept):
            self._demote(key, kept)

    def submit(self, request: Request) -> None:
        """Submits it with the KV that is kept for it. If the scheduler takes that up, the request owns it."""
        key = next((key for key in reversed(request.prefix) if key in self._kept), None)
        kept = self._drop(key)
        if kept and kept.until_s >= self.clock.now and 0 < request.hit_tokens <= kept.tokens:
            request.home = kept.engine.number
        self.twin.dispatcher.submit(request)
        if not kept or request.home < 0:
            return
        if kept.memory is kept.engine.hbm:
            kept.memory.used_bytes += kept.size_bytes
            request.pinned_bytes = kept.size_bytes
        elif self._hold(
            request, kept._replace(until_s=inf)
        ):  # pinned there, it could block those ahead of it
            self._keys[kept.memory].move_to_end(request, last=False)

    def hand_over(self, request: Request) -> None:
        """It starts, and takes its own room in the buffer."""
        home = request.home
        self._drop(request)
        request.home = home

    def give_up(self, request: Request) -> None:
        """Free the KV that is kept for a waiting request, which must go to another decode engine."""
        if request.pinned_bytes:
            self.twin.decode.engines[request.home].hbm.free(request.pinned_bytes)
            request.pinned_bytes = 0
        self._drop(request)

    def forget(self, engines: set[Engine] | None = None) -> None:
        """By default on every engine."""
        for key in [key for key, kept in self._kept.items() if engines is None or kept.engine in engines]:
            self._drop(key)

    def _hold(self, key: Hashable, kept: Kept) -> bool:
        memory = kept.memory
        self._expire(memory)
        if memory.waiting or memory.used_bytes + kept.size_bytes > memory.capacity_bytes:
            return False
        memory.used_bytes += kept.size_bytes
        memory.kept_bytes += kept.size_bytes
        self._kept[key], self._keys[memory][key] = kept, None
        return True

    def _demote(self, key: Hashable, kept: Kept) -> None:
        engine, size = kept.engine, self.twin.paths.bytes_of(kept.tokens)
        if self.twin.dispatcher.plan.switches.keep_in in ("dram", "hbm+dram") and self._hold(
            key, kept._replace(memory=engine.host.buffer, size_bytes=size)
        ):
            carry(((engine.pull, 1.0), *engine.into_buffer), size, self.clock.now)

    def _drop(self, key: Hashable) -> Kept | None:
        if kept := self._kept.pop(key, None):
            if isinstance(key, Request):
                key.home = -1
            del self._keys[kept.memory][key]
            kept.memory.used_bytes -= kept.size_bytes
            kept.memory.kept_bytes -= kept.size_bytes
        return kept

    def _expire(self, memory: Memory) -> None:
        keys = self._keys[memory]
        while keys and self._kept[oldest := next(iter(keys))].until_s < self.clock.now:
            self._drop(oldest)

    def _reclaim(self, memory: Memory, size: int) -> None:
        """Evicts until `size` more bytes fit, or nothing is kept."""
        self._expire(memory)
        keys = self._keys[memory]
        while keys and memory.used_bytes + size > memory.capacity_bytes:
            kept = self._drop(newest := next(reversed(keys)))
            if kept and memory is kept.engine.hbm:
                self._demote(newest, kept)
