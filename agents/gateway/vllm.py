"""vLLM's protocol: prefill computes and holds the KV, and then decode is told where to fetch it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit
from uuid import uuid4

from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.canary import send_canary
from agents.gateway.errors import Rejection
from agents.gateway.legs import Leg, Usage, post, rank_header
from twin.scheduling.engine_map import MappedEngine

_FOR_REMOTE_DECODE = {"do_remote_decode": True, "do_remote_prefill": False} | dict.fromkeys(
    ("remote_engine_id", "remote_block_ids", "remote_host", "remote_port")
)


@asynccontextmanager
async def exchange(attempt: Attempt) -> AsyncIterator[Leg]:
    prefill, decode = attempt.pair.engines["prefill"], attempt.pair.engines["decode"]
    body = attempt.body
    first = prefill_body(body) | {"kv_transfer_params": _FOR_REMOTE_DECODE | _reading(attempt)}
    async with send_leg(attempt, prefill, first) as leg:
        reply = await leg.json()
    handover = reply.get("kv_transfer_params")
    attempt.prefilled(Usage.of(reply), handed_over=isinstance(handover, dict))
    if isinstance(handover, dict):
        # With a storage tier of its own, decode would start to read what prefill is about to send it.
        no_tiers: Json = {"kv_load_tiers": []} if decode.instance.experimental_p2p_port else {}
        body = body | {"kv_transfer_params": handover | no_tiers}
    async with send_leg(attempt, decode, body) as leg:
        yield leg


@asynccontextmanager
async def send_leg(attempt: Attempt, engine: MappedEngine, body: Json) -> AsyncIterator[Leg]:
    headers = attempt.headers | {"X-Request-Id": attempt.id} | rank_header(engine)
    async with attempt.pool.watching(engine):
        try:
            async with post(attempt.session, engine.instance, attempt.path, body, headers) as leg:
                yield leg
        except Rejection:
            # An engine that has never served anything may be declared wrongly, which is no client's fault.
            is_unproven = attempt.pool.last_served_at(engine) is None
            if is_unproven and (failure := await send_canary(attempt.session, engine)):
                raise failure from None
            raise


def prefill_body(body: Json) -> Json:
    first = {key: value for key, value in body.items() if key != "stream_options"} | {
        "stream": False,
        "max_tokens": 1,
    }
    if "max_completion_tokens" in body:
        first["max_completion_tokens"] = 1
    if isinstance(least := body.get("min_tokens"), int | float) and least > 1:
        first["min_tokens"] = 1
    return first


def _reading(attempt: Attempt) -> Json:
    """Experimental: shuts off prefill's storage tier, and names decode's p2p tier as its source."""
    decode = attempt.pair.engines["decode"]
    if not (attempt.pair.reads["decode"] and (port := decode.instance.experimental_p2p_port)):
        return {}
    hosts = decode.instance.experimental_p2p_hosts
    host = hosts[decode.rank] if hosts else urlsplit(str(decode.instance.url)).hostname
    source = {"kv_request_id": uuid4().hex, "remote_host": host, "remote_port": port + decode.rank}
    return {"kv_load_tiers": [{"medium": "CPU"}], "remote_kv_source": source}
