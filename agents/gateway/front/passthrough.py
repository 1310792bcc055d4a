"""Handles the requests that generate nothing, and so need no placement."""

from aiohttp import web

from agents.gateway.errors import EngineFailure, Rejection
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
    engines = cluster.front_ends()
    pieces = body.encoded_with(body.fields)
    headers = {"X-Request-Id": exchange.id}
    failures = []
    for engine in engines[:MAX_INSTANCES_TRIED]:
        try:
            with await upstream.engines.call(engine, exchange.request.path, headers, pieces) as call:
                reply = await call.json()
        except EngineFailure as failure:
            failures.append(failure.as_rejection())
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
