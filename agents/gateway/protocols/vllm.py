"""vLLM's protocol: prefill computes and holds the KV, and then decode is told where to fetch it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit
from uuid import uuid4

from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.canary import send_canary
from agents.gateway.engine_client import EngineResponse, post, rank_header
from agents.gateway.errors import Rejection
from agents.gateway.protocols.base import EngineProtocol
from agents.gateway.usage import TokenUsage
from twin.scheduling.engine_map import MappedEngine

_PREFILL_PARAMS = {
    "do_remote_decode": True,
    "do_remote_prefill": False,
    "remote_engine_id": None,
    "remote_block_ids": None,
    "remote_host": None,
    "remote_port": None,
}


class VllmProtocol(EngineProtocol):
    @asynccontextmanager
    async def exchange(self, attempt: Attempt) -> AsyncIterator[EngineResponse]:
        params = _PREFILL_PARAMS | p2p_params(attempt.decode, attempt.pair.read_tokens["decode"])
        body = prefill_body(attempt.body) | {"kv_transfer_params": params}
        async with post_to_vllm(attempt, attempt.prefill, body) as response:
            reply = await response.json()
        handover = reply.get("kv_transfer_params")
        attempt.prefilled(TokenUsage.of(reply), handed_over=isinstance(handover, dict))
        async with post_to_vllm(attempt, attempt.decode, _decode_body(attempt, handover)) as response:
            yield response


@asynccontextmanager
async def post_to_vllm(attempt: Attempt, engine: MappedEngine, body: Json) -> AsyncIterator[EngineResponse]:
    headers = attempt.headers | {"X-Request-Id": attempt.id} | rank_header(engine)
    async with attempt.cluster.watching(engine):
        try:
            async with post(attempt.session, engine.instance, attempt.path, body, headers) as response:
                yield response
        except Rejection:
            # An engine that has never served anything may be declared wrongly, which is no client's fault.
            if attempt.cluster.last_served_at(engine) is None:
                failure = await send_canary(attempt.session, engine)
                if failure:
                    raise failure from None
            raise


def prefill_body(body: Json) -> Json:
    """Return a copy of the body that asks for one token, unstreamed."""
    one_token = body | {"stream": False, "max_tokens": 1}
    one_token.pop("stream_options", None)
    if "max_completion_tokens" in body:
        one_token["max_completion_tokens"] = 1
    min_tokens = body.get("min_tokens")
    if isinstance(min_tokens, int | float) and min_tokens > 1:
        one_token["min_tokens"] = 1
    return one_token


def p2p_params(decode: MappedEngine, decode_read_tokens: int) -> Json:
    """Return the params that shut off prefill's storage tier, and name decode's p2p tier as its source.

    They are empty unless decode is to read, and has that experimental tier.
    """
    first_port = decode.instance.experimental_p2p_port
    if not decode_read_tokens or not first_port:
        return {}
    hosts = decode.instance.experimental_p2p_hosts
    host = hosts[decode.rank] if hosts else urlsplit(str(decode.instance.url)).hostname
    source = {"kv_request_id": uuid4().hex, "remote_host": host, "remote_port": first_port + decode.rank}
    return {"kv_load_tiers": [{"medium": "CPU"}], "remote_kv_source": source}


def _decode_body(attempt: Attempt, handover: object) -> Json:
    if not isinstance(handover, dict):
        return attempt.body
    if attempt.decode.instance.experimental_p2p_port:
        # With a storage tier of its own, decode would start to read what prefill is about to send it.
        handover = handover | {"kv_load_tiers": []}
    return attempt.body | {"kv_transfer_params": handover}
