"""Serves one part of a request: places it, runs its engines' protocol, and retries while that is safe."""

import re
import time
from collections.abc import Callable

from aiohttp import ClientSession

from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.engine_client import EngineResponse
from agents.gateway.errors import EngineFailure, Rejection
from agents.gateway.events import DONE, EVENT_END, Send, as_event, parse_events
from agents.gateway.plan_store import PlanStore
from agents.gateway.prefixes import PrefixIndex
from agents.gateway.protocols.table import ProtocolTable
from agents.gateway.served import ServedRequest
from agents.gateway.serving_cluster import Pair, ServingCluster
from agents.gateway.usage import TokenUsage
from twin.scheduling.health import EngineHealth

_NEEDS_PARSING = re.compile(rb'"(?:usage|error|kv_transfer_params)": ?[{"]')
"""An answer's text cannot match this, because inside a JSON string the quotes would be escaped."""


class Relay:
    def __init__(
        self,
        session: ClientSession,
        plans: PlanStore,
        protocols: ProtocolTable,
        max_wait_s: float,
        on_served: Callable[[ServedRequest], None],
    ) -> None:
        self.protocols = protocols
        self._session = session
        self._plans = plans
        self._max_wait_s = max_wait_s
        self._on_served = on_served
        self._prefixes = PrefixIndex()

    async def serve(self, path: str, body: Json, headers: dict[str, str], send: Send) -> Json:
        """Return the reply. For a stream, give its events to `send`, and return the event with its usage."""
        arrived_at = time.monotonic()
        prompt = self._prefixes.look_up(path, body)
        if body.get("stream"):
            body = _with_usage_event(body)
        failures = 0
        while True:
            cluster = self._plans.require_cluster()
            stream = _StreamForwarder(send)
            earlier_turn = await self.protocols.for_cluster(cluster).find_retained(prompt)
            retained_by = earlier_turn.engine.id if earlier_turn else None
            try:
                async with cluster.pair_for(prompt, self._max_wait_s, retained_by) as pair:
                    attempt = Attempt(self._session, cluster, pair, path, body, headers, prompt, earlier_turn)
                    reply = await self._exchange(attempt, stream)
            except EngineFailure as failure:
                _take_out_failed_instance(cluster, pair, failure)
                failures += 1
                has_sent_bytes = stream.first_sent_at is not None
                if has_sent_bytes or failures > cluster.switches.retries:
                    raise Rejection.saying(failure.status, str(failure)) from None
            else:
                reply.pop("kv_transfer_params", None)
                self._record(attempt, TokenUsage.of(reply), arrived_at, stream.first_sent_at)
                return reply

    async def _exchange(self, attempt: Attempt, stream: "_StreamForwarder") -> Json:
        # The cluster may have been edited during the wait, so the placed engine decides the protocol.
        protocol = self.protocols.for_instance(attempt.prefill.instance)
        async with protocol.exchange(attempt) as response:
            if attempt.body.get("stream"):
                return await stream.forward(response)
            return await response.json()

    def _record(
        self, attempt: Attempt, decode_usage: TokenUsage, arrived_at: float, first_sent_at: float | None
    ) -> None:
        prompt_tokens = attempt.prefill_usage.prompt_tokens or decode_usage.prompt_tokens
        cached_tokens = attempt.prefill_usage.cached_tokens
        # A miss on vLLM's p2p tier may be that path's fault, and says nothing of the cache.
        read_by_p2p = attempt.pair.read_tokens["decode"] and attempt.decode.instance.experimental_p2p_port
        self._prefixes.learn(attempt.prompt, prompt_tokens, None if read_by_p2p else cached_tokens)
        self._on_served(
            ServedRequest(
                prompt=attempt.prompt,
                reads=attempt.pair.read_tokens,
                prompt_tokens=prompt_tokens,
                cached_tokens=cached_tokens,
                output_tokens=decode_usage.completion_tokens,
                handed_over=attempt.handed_over,
                arrived_at=arrived_at,
                placed_at=attempt.placed_at,
                first_token_at=first_sent_at or attempt.prefilled_at or attempt.placed_at,
                ended_at=time.monotonic(),
                read_ended_at=attempt.read_ended_at,
            )
        )


def _with_usage_event(body: Json) -> Json:
    """Ask for a stream's token counts, which the gateway needs whether or not the client does."""
    stream_options = body.get("stream_options") or {}
    return body | {"stream_options": stream_options | {"include_usage": True}}


def _take_out_failed_instance(cluster: ServingCluster, pair: Pair, failure: EngineFailure) -> None:
    health = EngineHealth.DEAD if failure.dead else EngineHealth.SUSPECT
    for engine in pair.engines.values():
        if engine.instance.name == failure.instance:
            cluster.take_out(engine.instance, health, failure.cause)


class _StreamForwarder:
    """Passes an engine's events to the client. For speed, most pass as bytes and are never parsed."""

    def __init__(self, send: Send) -> None:
        self.first_sent_at: float | None = None
        self._send = send
        self._usage_event: Json = {}

    async def forward(self, response: EngineResponse) -> Json:
        """Forward all but the stream's usage and its end, and return the event with the usage."""
        has_ended = False
        async for events in response.events():
            if events.endswith(DONE):
                has_ended = True
                events = events.removesuffix(DONE)
            if _NEEDS_PARSING.search(events):
                await self._forward_one_by_one(response, events)
            else:
                await self._pass_on(events)
        if not has_ended:
            raise EngineFailure(response.instance.name, "ended its stream early")
        return self._usage_event

    async def _forward_one_by_one(self, response: EngineResponse, events: bytes) -> None:
        for event in events.removesuffix(EVENT_END).split(EVENT_END):
            if _NEEDS_PARSING.search(event):
                await self._forward_parsed(response, event)
            else:
                await self._pass_on(event + EVENT_END)

    async def _forward_parsed(self, response: EngineResponse, raw_event: bytes) -> None:
        for event in parse_events(raw_event):
            event.pop("kv_transfer_params", None)
            if event.get("error"):
                raise EngineFailure(response.instance.name, f"failed: {event['error']!s:.200}")
            if event.get("usage") and not event.get("choices"):
                self._usage_event = event
            else:
                await self._pass_on(as_event(event))

    async def _pass_on(self, events: bytes) -> None:
        if not events:
            return
        if self.first_sent_at is None:
            self.first_sent_at = time.monotonic()
        await self._send(events)
