"""Serves one part of a request: places it, runs its engines' protocol, and tries again while it may."""

import re
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from aiohttp import ClientSession

from agents.gateway import sglang, vllm
from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.dualpath import DualPath
from agents.gateway.errors import EngineFailure, Rejection
from agents.gateway.legs import Leg, Usage, as_event, parsed_events
from agents.gateway.orders import Orders
from agents.gateway.prefixes import Prefixes, Prompt
from agents.gateway.records import Served
from agents.gateway.retained import RetainedTurn
from twin.scheduling.dispatcher import EngineHealth

Send = Callable[[bytes], Awaitable[None]]
DONE = b"data: [DONE]\n\n"
_NOTABLE = re.compile(rb'"(?:usage|error|kv_transfer_params)": ?[{"]')
"""Inside a string these quotes would be escaped, so an answer's text cannot match."""


class Relay:
    def __init__(
        self,
        session: ClientSession,
        orders: Orders,
        dualpath: DualPath,
        wait_s: float,
        tell: Callable[[Served], None],
    ) -> None:
        self._session, self._orders, self._wait_s, self._tell = session, orders, wait_s, tell
        self._dualpath = dualpath
        self.prefixes = Prefixes()

    async def serve(self, path: str, body: Json, headers: dict[str, str], send: Send) -> Json:
        """Returns the reply. A stream goes to `send`, and its event with the usage is returned."""
        arrived_at, prompt, failures = time.monotonic(), self.prefixes.look_up(path, body), 0
        if body.get("stream"):
            body = body | {"stream_options": (body.get("stream_options") or {}) | {"include_usage": True}}
        while True:
            pool, stream = self._orders.current(), _Stream(send)
            earlier = await self._dualpath.find_retained(pool, prompt)
            retained_by = earlier.engine.id if earlier else None
            try:
                async with pool.pair_for(prompt, self._wait_s, retained_by) as pair:
                    attempt = Attempt(self._session, pool, pair, path, body, headers)
                    async with self._exchange(attempt, prompt, earlier) as leg:
                        reply = await (stream.relay(leg) if body.get("stream") else leg.json())
                break
            except EngineFailure as failure:
                health = EngineHealth.DEAD if failure.dead else EngineHealth.SUSPECT
                for engine in pair.engines.values():
                    if engine.instance.name == failure.instance:
                        pool.take_out(engine.instance, health, failure.cause)
                failures += 1
                if stream.began_at or failures > pool.switches.retries:
                    raise Rejection.saying(failure.status, str(failure)) from None
        reply.pop("kv_transfer_params", None)
        said, cached = Usage.of(reply), attempt.usage.cached_tokens
        tokens = attempt.usage.prompt_tokens or said.prompt_tokens
        # A miss on vLLM's p2p tier may be that path's fault, and says nothing of the cache.
        by_p2p = pair.reads["decode"] and pair.engines["decode"].instance.experimental_p2p_port
        self.prefixes.learn(prompt, tokens, None if by_p2p else cached)
        first_at = stream.began_at or attempt.prefilled_at or attempt.placed_at
        counts = tokens, cached, said.completion_tokens
        times = arrived_at, attempt.placed_at, first_at, time.monotonic()
        self._tell(Served(prompt, pair.reads, *counts, attempt.handed_over, *times, attempt.read_ended_at))
        return reply

    def _exchange(
        self, attempt: Attempt, prompt: Prompt, earlier: RetainedTurn | None
    ) -> AbstractAsyncContextManager[Leg]:
        instance = attempt.pair.engines["prefill"].instance
        if instance.connector:
            return self._dualpath.exchange(attempt, prompt, earlier)
        return vllm.exchange(attempt) if instance.engine == "vllm" else sglang.exchange(attempt)


class _Stream:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.began_at: float | None = None
        self._usage: Json = {}

    async def relay(self, leg: Leg) -> Json:
        """Most events pass as the bytes that they came in, whichever others arrive with them."""
        ended = False
        async for events in leg.events():
            if events.endswith(DONE):
                events, ended = events.removesuffix(DONE), True
            if _NOTABLE.search(events):
                for event in events.split(b"\n\n")[:-1]:
                    await (
                        self._vet(leg, event) if _NOTABLE.search(event) else self._pass_on(event + b"\n\n")
                    )
            else:
                await self._pass_on(events)
        if not ended:
            raise EngineFailure(leg.instance.name, "ended its stream early")
        return self._usage

    async def _vet(self, leg: Leg, raw: bytes) -> None:
        for event in parsed_events(raw):
            event.pop("kv_transfer_params", None)
            if event.get("error"):
                raise EngineFailure(leg.instance.name, f"failed: {event['error']!s:.200}")
            if event.get("usage") and not event.get("choices"):
                self._usage = event
            else:
                await self._pass_on(as_event(event))

    async def _pass_on(self, events: bytes) -> None:
        if events:
            self.began_at = self.began_at or time.monotonic()
            await self._send(events)
