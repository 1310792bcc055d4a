"""Handles a request for a completion or a chat completion, streamed or not."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

import orjson
from aiohttp import web

from agents.gateway import bodies
from agents.gateway.bodies import JSON_TYPE, Json
from agents.gateway.errors import Rejection
from agents.gateway.events import DONE, Send, as_event, parse_events
from agents.gateway.plan_store import PlanStore
from agents.gateway.relay import Relay

FORWARDED_HEADERS = ("traceparent", "tracestate")


class CompletionHandler:
    def __init__(self, plans: PlanStore, relay: Relay, max_queue: int) -> None:
        self._plans = plans
        self._relay = relay
        self._max_queue = max_queue

    async def handle(self, request: web.Request) -> web.StreamResponse:
        body = bodies.parse(request.path, await request.read())
        cluster = self._plans.require_cluster()
        parts = bodies.split(request.path, body, self._relay.protocols.for_cluster(cluster).takes_batches)
        if len(cluster.dispatcher.waiting) >= self._max_queue:
            raise Rejection.saying(429, f"{self._max_queue} requests already wait for an engine")

        headers = {name: request.headers[name] for name in FORWARDED_HEADERS if name in request.headers}
        stream = _ClientStream(request)
        if parts[0] is body:
            reply = self._relay.serve(request.path, body, headers, stream.send)
        else:
            reply = self._serve_parts(request.path, body, parts, headers, stream.send)

        if not body.get("stream"):
            return web.Response(body=orjson.dumps(await reply), content_type=JSON_TYPE)
        stream_options = body.get("stream_options") or {}
        with suppress(ConnectionError):  # The client has hung up.
            await stream.finish(reply, include_usage=bool(stream_options.get("include_usage")))
        return stream.response

    async def _serve_parts(
        self, path: str, body: Json, parts: list[Json], headers: dict[str, str], send: Send
    ) -> Json:
        """Serve the parts at once, and merge their answers. If one part fails, the whole request does."""
        merger = _PartMerger(send)
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(self._relay.serve(path, part, headers, partial(merger.send, index)))
                    for index, part in enumerate(parts)
                ]
        except BaseExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return merger.merge([task.result() for task in tasks], samples=body.get("n") or 1)


class _ClientStream:
    """The response begins with its first event. Until then, a failure can be retried or given its status."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self.response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
        )

    async def send(self, events: bytes) -> None:
        if not self.response.prepared:
            await self.response.prepare(self._request)
        await self.response.write(events)

    async def finish(self, reply: Awaitable[Json], include_usage: bool) -> None:
        """Wait while the answer streams, and then send its usage and its end, or else its error."""
        try:
            usage_event = await reply
        except Rejection as rejection:
            if not self.response.prepared:
                raise
            await self.send(b"data: %s\n\n" % rejection.body.replace(b"\n", b""))
            return
        if usage_event and include_usage:
            await self.send(as_event(usage_event) + DONE)
        else:
            await self.send(DONE)


class _PartMerger:
    """Makes one answer of the parts' answers. It has one id, and a choice's index is its part's."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._id_field: Json = {}
        """This field holds the first streamed event's id. It stays empty if nothing is streamed."""

    async def send(self, index: int, events: bytes) -> None:
        for event in parse_events(events):
            self._id_field.setdefault("id", event.get("id"))
            await self._send(as_event(event | self._id_field | {"choices": _choices_at(index, event)}))

    def merge(self, replies: list[Json], samples: int) -> Json:
        choices = []
        for index, reply in enumerate(replies):
            choices += _choices_at(index, reply)
        return replies[0] | self._id_field | {"choices": choices, "usage": _total_usage(replies, samples)}


def _choices_at(index: int, reply: Json) -> list[Json]:
    return [choice | {"index": index} for choice in reply.get("choices") or ()]


def _total_usage(replies: list[Json], samples: int) -> Json:
    """Add up the parts' usage. A prompt counts once, however many samples it has."""
    usages = [reply.get("usage") or {} for reply in replies]
    first_samples = usages[::samples]
    prompt_tokens = sum(usage.get("prompt_tokens") or 0 for usage in first_samples)
    completion_tokens = sum(usage.get("completion_tokens") or 0 for usage in usages)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }
