"""Handles the requests that generate nothing, and so need no placement."""

from aiohttp import web

from agents.gateway.errors import EngineFailure, NoConnection, Rejection
from agents.gateway.front.exchange import Exchange
from agents.gateway.front.upstreams import Upstreams
from agents.gateway.streams import remove_transfer_params

MAX_INSTANCES_TRIED = 3


async def ask_any_engine(upstreams: Upstreams, exchange: Exchange) -> web.StreamResponse:
    """Pass on a request that an instance's web server answers by itself, as it does to count tokens."""
    body = await exchange.read_body()
    upstream = await upstreams.for_model(body.fields)
    exchange.cluster_name = upstream.name
    cluster = upstream.plans.require_cluster()
    pieces = body.encoded_with(body.fields)
    headers = {"X-Request-Id": exchange.id}
    failures = []
    tries_left = MAX_INSTANCES_TRIED
    for engine in cluster.front_ends():
        try:
            with await upstream.engines.call(engine, exchange.request.path, headers, pieces) as call:
                reply = await call.json()
        except EngineFailure as failure:
            failures.append(failure.as_rejection())
            is_thought_healthy = engine.instance.name not in cluster.dispatcher.unhealthy
            if isinstance(failure, NoConnection) and is_thought_healthy:
                continue  # Many instances can die before a probe has noticed, so this was no try.
            tries_left -= 1
            if not tries_left:
                break
        else:
            return await exchange.reply(reply)
    raise failures[0]


async def get_stored_response(upstreams: Upstreams, exchange: Exchange) -> web.StreamResponse:
    if exchange.request.query.get("stream", "false") != "false":
        raise Rejection(400, "only a background response can be streamed again, and those are not served")
    response_id = exchange.request.match_info["id"]
    upstream, engine_id = upstreams.holder_of(response_id)  # This also shows that the id is safe in a path.
    exchange.cluster_name = upstream.name
    engine = upstream.plans.require_cluster().load_of(engine_id)
    assert engine
    try:
        with await upstream.engines.call(
            engine.mapped, f"/v1/responses/{response_id}", {}, (), "GET"
        ) as call:
            reply = await call.json()
    except EngineFailure as failure:
        raise failure.as_rejection() from None
    remove_transfer_params(reply)
    return await exchange.reply(reply)
