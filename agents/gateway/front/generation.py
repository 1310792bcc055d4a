"""Handles a request for tokens, in any API, streamed or not."""

import asyncio
import secrets
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from aiohttp import web

from agents.gateway.apis.base import Api
from agents.gateway.apis.responses import RESPONSES
from agents.gateway.bodies import Body, Json
from agents.gateway.errors import Rejection
from agents.gateway.events import as_event
from agents.gateway.front.access import class_of
from agents.gateway.front.exchange import Exchange
from agents.gateway.front.parts import PartMerger, split
from agents.gateway.front.upstreams import Upstreams
from agents.gateway.holders import HOW_TO_STORE, response_not_found
from agents.gateway.request import Request
from agents.gateway.upstream import Upstream
from twin.scheduling.engine_map import EngineId
from twin.specs.workload import CLASS_HEADER

FORWARDED_HEADERS = ("traceparent", "tracestate", "X-Session-ID")


class GenerationHandler:
    def __init__(self, upstreams: Upstreams) -> None:
        self._upstreams = upstreams
        self._ids_in_flight = set[str]()

    async def handle(self, api: Api, exchange: Exchange) -> web.StreamResponse:
        body = await exchange.read_body()
        api.tidy(body)
        # Clients choose their ids, and may reuse them. An engine that is given one twice can crash.
        request_id = exchange.id
        if request_id in self._ids_in_flight:
            request_id = f"{request_id}-{secrets.token_hex(4)}"
        self._ids_in_flight.add(request_id)
        try:
            reply = await self._serve(api, exchange, body, request_id)
        except Rejection as rejection:
            if exchange.stream is None:
                raise
            return await exchange.end_stream(as_event(api.error_event(rejection)), rejection.status)
        finally:
            self._ids_in_flight.remove(request_id)
            body.unread.clear()  # An error's traceback could keep the prompt until the next full collection.
        if body.fields.get("stream"):
            return await exchange.end_stream(api.last_events(reply, body.fields))
        return await exchange.reply(reply)

    async def _serve(self, api: Api, exchange: Exchange, body: Body, request_id: str) -> Json:
        upstream = await self._upstreams.for_model(body.fields)
        exchange.cluster_name = upstream.name
        cluster = upstream.plans.require_cluster()
        headers = exchange.request.headers
        request_class = class_of(exchange.client, headers.get(CLASS_HEADER), cluster.classes)
        exchange.class_name = request_class.name if request_class else ""
        takes_batches = upstream.protocols.for_cluster(cluster).takes_batches
        parts = split(api, body, takes_batches, has_pairs="decode" in cluster.dispatcher.ledger.pools)
        first_part = parts[0][0]

        async def send(events: bytes) -> None:
            if exchange.stream is None:
                # No retry can follow, and an answer may take minutes, so the prompt is let go now.
                body.unread.clear()
                exchange.release()
            await exchange.send(events)

        request = Request(
            api=api,
            body=first_part,
            prompt=upstream.prefixes.look_up(first_part, api.prompt_of(first_part), exchange.client.number),
            request_class=request_class,
            id=request_id,
            client_id=exchange.client_id,
            headers={name: headers[name] for name in FORWARDED_HEADERS if name in headers},
            send=send,
            holder=self._holder_of(api, body, upstream),
            arrived_at=exchange.arrived_at,
        )
        if first_part is not body:
            return await _serve_parts(upstream, exchange, request, parts)
        try:
            return await upstream.relay.serve(cluster, request)
        except Rejection as rejection:
            if request.holder and _is_unknown_response(rejection):
                why = f"{request.holder.instance} does not hold that response ({HOW_TO_STORE})"
                raise response_not_found(why) from None
            raise

    def _holder_of(self, api: Api, body: Body, upstream: Upstream) -> EngineId | None:
        previous_id = body.fields.get("previous_response_id") if api is RESPONSES else None
        if not previous_id:
            return None
        holder = self._upstreams.holder_of(previous_id)
        if holder.upstream is not upstream:
            raise response_not_found(f"that response is of the cluster {holder.upstream.name}")
        return holder.engine


def _is_unknown_response(rejection: Rejection) -> bool:
    param = rejection.engine_error.get("param") if rejection.engine_error else None
    return rejection.status == HTTPStatus.NOT_FOUND and param == "response_id"


async def _serve_parts(
    upstream: Upstream, exchange: Exchange, first: Request, parts: list[list[Body]]
) -> Json:
    """Serve the parts at once, and merge their answers. If one part fails, the whole request does."""
    cluster = upstream.plans.require_cluster()
    merger = PartMerger(exchange.send)
    requests: list[Request] = []
    for samples in parts:
        prompt = upstream.prefixes.look_up(
            samples[0], first.api.prompt_of(samples[0]), exchange.client.number
        )
        for body in samples:
            index = len(requests)
            part_id = f"{first.id}-{index}" if index else first.id
            requests.append(
                replace(first, body=body, prompt=prompt, id=part_id, send=partial(merger.send, index))
            )
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(upstream.relay.serve(cluster, request)) for request in requests]
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return merger.merge([task.result() for task in tasks], samples=len(parts[0]))
