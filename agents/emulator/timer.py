"""An instance's passes, steps and storage reads, in real time."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from twin.cost.instance import InstanceCost
from twin.scheduling.engine_map import MappedEngine
from twin.simulator.links import Link, carry
from twin.specs.cluster import ClusterSpec

BATCH_TOKENS = 16384


@dataclass(eq=False)
class TimedRequest:
    rank: int
    tokens: int
    cached_tokens: int = 0
    ticks: asyncio.Queue[None] = field(default_factory=asyncio.Queue)


class EngineTimer:
    def __init__(
        self, cluster: ClusterSpec, ranks: list[MappedEngine], links: dict[str, Link], speed: float
    ) -> None:
        """`links` are the storage NICs', by node, and already run at `speed`."""
        self.cost, self._speed = InstanceCost.of(cluster, ranks[0].instance.role), speed
        self._links = [links[rank.nodes[0].name] for rank in ranks]
        self._token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        self.loading: list[TimedRequest] = []
        self.waiting: list[TimedRequest] = []
        self.running: list[TimedRequest] = []
        self._woken = asyncio.Event()

    async def read(self, rank: int, tokens: int) -> None:
        now = time.monotonic()
        await _sleep(carry(((self._links[rank], 1),), tokens * self._token_bytes, now) - now)

    async def prefill(self, work: TimedRequest) -> None:
        self.waiting.append(work)
        self._woken.set()
        try:
            await work.ticks.get()
        finally:
            if work in self.waiting:
                self.waiting.remove(work)

    async def decode(self, work: TimedRequest, count: int) -> AsyncGenerator[int, None]:
        """How many tokens each step adds. The first token is prefill's."""
        self.running.append(work)
        self._woken.set()
        try:
            done, exact = 0, 1.0
            while True:
                new = min(count, int(exact)) - done
                yield new
                if (done := done + new) == count:
                    return
                await work.ticks.get()
                exact += self.cost.mtp.tokens_per_step
        finally:
            self.running.remove(work)

    async def run(self) -> None:
        while True:
            self._woken.clear()
            if batch := self._pack():
                await _sleep(self._pass_s(batch) / self._speed)
            elif batch := list(self.running):
                await _sleep(self._step_s(batch) / self._speed)
            else:
                await self._woken.wait()
            for work in batch:
                work.ticks.put_nowait(None)
                if work in self.waiting:
                    self.waiting.remove(work)

    def _pack(self) -> list[TimedRequest]:
        batch, tokens = [], [0] * len(self._links)
        for work in self.waiting:
            if tokens[work.rank] < BATCH_TOKENS:
                tokens[work.rank] += work.tokens - work.cached_tokens
                batch.append(work)
        return batch

    def _by_rank(self, batch: list[TimedRequest]) -> list[list[TimedRequest]]:
        return [[work for work in batch if work.rank == rank] for rank in {work.rank for work in batch}]

    def _pass_s(self, batch: list[TimedRequest]) -> float:
        ranks = self._by_rank(batch)
        new = [sum(max(1, work.tokens - work.cached_tokens) for work in rank) for rank in ranks]
        prompts_s = max(
            sum(self.cost.prompt_s(work.tokens, work.cached_tokens) for work in rank) for rank in ranks
        )
        return self.cost.prefill(max(new), sum(new), max(map(len, ranks))).seconds + prompts_s

    def _step_s(self, batch: list[TimedRequest]) -> float:
        ranks = self._by_rank(batch)
        attention_s = max(sum(self.cost.attention.decode_s(work.tokens) for work in rank) for rank in ranks)
        return self.cost.decode(max(map(len, ranks)), len(batch)).seconds + attention_s


async def _sleep(seconds: float) -> None:
    """The loop's timers count milliseconds."""
    await asyncio.sleep(seconds if seconds > 2e-4 else 0)
