"""The clock of an emulated instance: its steps and storage reads take the cost model's time, in real time."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, field

from twin.cost.batches import DecodeBatch, PrefillBatch
from twin.cost.instance import InstanceCost
from twin.cost.packing import PassLimits, pack, reusable_tokens
from twin.scheduling.engine_map import MappedEngine
from twin.simulator.links import Link, carry
from twin.specs.cluster import ClusterSpec

PASS_LIMITS = PassLimits(batch_tokens=16384)
"""Like a real engine, an emulated one limits a pass by its tokens, and has no quota on attention time."""
SHORTEST_SLEEP_S = 2e-4
"""The event loop's timers count whole milliseconds, so a wait shorter than this is nearer to none."""


@dataclass(eq=False)
class TimedRequest:
    rank: int
    tokens: int
    """The length of the prompt."""
    cached_tokens: int = 0
    queue_order: float = 0
    """Among the prompts that wait, the lowest goes first. Equals go in the order of their arrival."""
    computed_tokens: int = 0
    started: bool = False
    generated_tokens: int = 0
    ticks: asyncio.Queue[None] = field(default_factory=asyncio.Queue)
    """The timer puts an item here when the prompt is computed, or when a decode step ends."""

    @property
    def input_tokens(self) -> int:
        return self.tokens


class EngineTimer:
    """The engine's handlers await `read`, `prefill` and `decode`, while one task runs `run`."""

    def __init__(
        self, cluster: ClusterSpec, ranks: list[MappedEngine], links: dict[str, Link], speed: float
    ) -> None:
        """`links` holds each node's storage NICs, which already run `speed` times as fast as real ones."""
        self.cost = InstanceCost.of(cluster, ranks[0].instance.role)
        self._speed = speed
        self._links = links
        self._node_names = [rank.nodes[0].name for rank in ranks]
        self._token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        self.loading: list[TimedRequest] = []
        self.waiting: list[TimedRequest] = []
        self.running: list[TimedRequest] = []
        self._work_arrived = asyncio.Event()

    async def read(self, rank: int, tokens: int) -> None:
        """Wait while the rank's node reads so many tokens of KV from storage."""
        now = time.monotonic()
        route = ((self._links[self._node_names[rank]], 1),)
        await _sleep(carry(route, tokens * self._token_bytes, now) - now)

    async def prefill(self, request: TimedRequest) -> None:
        """Wait until the prompt is computed. That happens once for a request, so the front end waits here."""
        await _sleep(self.cost.calibration.front_end_s(request.tokens) / self._speed)
        request.computed_tokens = reusable_tokens(request.tokens, request.cached_tokens)
        self.waiting.append(request)
        self._work_arrived.set()
        try:
            await request.ticks.get()
        finally:
            if request in self.waiting:
                self.waiting.remove(request)

    async def decode(self, request: TimedRequest, output_tokens: int) -> AsyncGenerator[int, None]:
        """Yield the number of tokens that each step adds. The first token is prefill's, and comes at once."""
        self.running.append(request)
        self._work_arrived.set()
        try:
            # With MTP a step gives a fractional number of tokens on average.
            expected_tokens = 1.0
            while True:
                new_tokens = min(output_tokens, int(expected_tokens)) - request.generated_tokens
                request.generated_tokens += new_tokens
                yield new_tokens
                if request.generated_tokens == output_tokens:
                    return
                await request.ticks.get()
                expected_tokens += self.cost.mtp.tokens_per_step
        finally:
            self.running.remove(request)

    async def run(self) -> None:
        """Make steps for as long as there is work, until the task is cancelled."""
        while True:
            self._work_arrived.clear()
            if self.waiting or self.running:
                await self._step()
            else:
                await self._work_arrived.wait()

    async def _step(self) -> None:
        """Make one step. Prompts share it with the running requests, as in vLLM's chunked prefill."""
        running = list(self.running)
        prompts, prefilled = self._take_chunks()
        if not running:
            step = self.cost.prefill_pass(prompts)
        elif prompts.all_tokens:
            step = self.cost.mixed_step(prompts, self._decode_batch(running))
        else:
            step = self.cost.decode_step(*self._decode_batch(running))
        await _sleep(step.seconds / self._speed)

        for request in prefilled:
            if request in self.waiting:  # its client may have left during the step
                self.waiting.remove(request)
        for request in prefilled + running:
            request.ticks.put_nowait(None)
        # Requests that have just finished must leave before the next step is made.
        await asyncio.sleep(0)

    def _take_chunks(self) -> tuple[PrefillBatch, list[TimedRequest]]:
        """Pack every rank's waiting prompts. Return the batch, and the requests whose prompts it finishes."""
        batch = PrefillBatch()
        prefilled = []
        # A prompt that has begun keeps its place, whatever arrives after it.
        ordered = sorted(self.waiting, key=lambda request: (not request.started, request.queue_order))
        for queue in _by_rank(ordered):
            packed = pack(self.cost, PASS_LIMITS, queue)
            batch.add_engine(packed)
            for request, chunk in zip(queue, packed.chunks, strict=False):
                request.started = True
                request.computed_tokens += chunk
                if request.computed_tokens == request.tokens:
                    prefilled.append(request)
        return batch, prefilled

    def _decode_batch(self, running: list[TimedRequest]) -> DecodeBatch:
        ranks = _by_rank(running)
        return DecodeBatch(
            sequences=max(len(requests) for requests in ranks),
            all_sequences=len(running),
            attention_s=max(self._attention_s(requests) for requests in ranks),
        )

    def _attention_s(self, requests: list[TimedRequest]) -> float:
        contexts = (request.tokens + request.generated_tokens for request in requests)
        return sum(self.cost.decode_attention_s(context) for context in contexts)


def _by_rank(requests: Iterable[TimedRequest]) -> list[list[TimedRequest]]:
    """Group requests by their data-parallel rank, keeping their order."""
    groups = defaultdict[int, list[TimedRequest]](list)
    for request in requests:
        groups[request.rank].append(request)
    return list(groups.values())


async def _sleep(seconds: float) -> None:
    await asyncio.sleep(seconds if seconds > SHORTEST_SLEEP_S else 0)
