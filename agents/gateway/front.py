"""The routes that clients call."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import orjson
from aiohttp import ClientError, ClientSession, web

from agents.gateway import bodies
from agents.gateway.bodies import CHAT, COMPLETIONS, MAX_BODY_BYTES, Json
from agents.gateway.errors import Rejection
from agents.gateway.legs import PROBE_TIMEOUT, as_event, parsed_events, url_of
from agents.gateway.orders import Orders
from agents.gateway.relay import DONE, Relay, Send
from agents.serving import is_authorised

JSON = "application/json"
_PASSED_ON = ("traceparent", "tracestate")


class Front:
    def __init__(
        self, session: ClientSession, orders: Orders, relay: Relay, key: str, most_queued: int
    ) -> None:
        self._session, self._orders, self._relay = session, orders, relay
        self._key, self._most_queued = key, most_queued

    def application(self) -> web.Application:
        application = web.Application(
            client_max_size=MAX_BODY_BYTES, middlewares=[web.middleware(partial(self._guard))]
        )
        application.add_routes(
            [
                web.post(CHAT, self._complete),
                web.post(COMPLETIONS, self._complete),
                web.get("/v1/models", self._models),
                web.get("/health", self._health),
            ]
        )
        return application

    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            if request.path != "/health" and not is_authorised(request, self._key):
                raise Rejection.saying(401, "the API key is missing or wrong")
            try:
                return await handler(request)
            except web.HTTPClientError as error:
                raise Rejection.saying(error.status, error.text or error.reason) from None
        except Rejection as rejection:
            again = {"Retry-After": "1"} if rejection.status in (429, 503) else None
            return web.Response(
                body=rejection.body, status=rejection.status, content_type=JSON, headers=again
            )

    async def _health(self, request: web.Request) -> web.Response:
        pool = self._orders.current()
        return web.json_response(
            {
                "plan": pool.dispatcher.plan.number,
                "in_flight": pool.in_flight,
                "queued": len(pool.dispatcher.waiting),
                "out_of_service": len(pool.dispatcher.unhealthy),
            }
        )

    async def _models(self, request: web.Request) -> web.Response:
        pool = self._orders.current()
        unhealthy = pool.dispatcher.unhealthy
        likeliest = sorted(pool.instances.values(), key=lambda each: (each.name in unhealthy, each.role))
        for instance in likeliest[:3]:
            with suppress(ClientError, TimeoutError):
                url = url_of(instance, "/v1/models")
                async with self._session.get(url, timeout=PROBE_TIMEOUT) as response:
                    if response.status == 200:
                        return web.Response(body=await response.read(), content_type=JSON)
        raise Rejection.saying(502, "no engine lists its models")

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body, pool = bodies.parse(request.path, await request.read()), self._orders.current()
        parts = bodies.split(request.path, body, takes_batches=pool.abilities.engine == "sglang")
        if len(pool.dispatcher.waiting) >= self._most_queued:
            raise Rejection.saying(429, f"{self._most_queued} requests already wait for an engine")
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
        )

        async def send(events: bytes) -> None:
            if not response.prepared:  # until now a failure could be retried, or given its status
                await response.prepare(request)
            await response.write(events)

        serving = (
            self._relay.serve(request.path, body, headers, send)
            if len(parts) == 1 and parts[0] is body
            else self._serve_all(request.path, body, parts, headers, send)
        )
        if not body.get("stream"):
            return web.Response(body=orjson.dumps(await serving), content_type=JSON)
        with suppress(ConnectionError):  # the client has hung up
            try:
                last = await serving
            except Rejection as rejection:
                if not response.prepared:
                    raise
                await send(b"data: %s\n\n" % rejection.body.replace(b"\n", b""))
            else:
                wanted = last and (body.get("stream_options") or {}).get("include_usage")
                await send((as_event(last) if wanted else b"") + DONE)
        return response

    async def _serve_all(
        self, path: str, body: Json, parts: list[Json], headers: dict[str, str], send: Send
    ) -> Json:
        """As one answer, whose choices are numbered as the parts are. If one part fails, all do."""
        identity: Json = {}

        async def send_as(index: int, events: bytes) -> None:
            for event in parsed_events(events):
                choices = [choice | {"index": index} for choice in event.get("choices") or ()]
                await send(
                    as_event(event | {"id": identity.setdefault("id", event.get("id")), "choices": choices})
                )

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(self._relay.serve(path, part, headers, partial(send_as, at)))
                    for at, part in enumerate(parts)
                ]
        except BaseExceptionGroup as failures:
            raise failures.exceptions[0] from None
        replies = [task.result() for task in tasks]
        choices = [
            choice | {"index": at}
            for at, reply in enumerate(replies)
            for choice in reply.get("choices") or ()
        ]
        usage = bodies.total_usage([reply.get("usage") or {} for reply in replies], body.get("n") or 1)
        return replies[0] | identity | {"choices": choices, "usage": usage}
