"""vLLM's protocol: prefill computes and holds the KV, and then decode is told where to fetch it."""

from urllib.parse import urlsplit
from uuid import uuid4

from agents.gateway.apis.completions import CHAT, COMPLETIONS
from agents.gateway.apis.messages import MESSAGES
from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.engine_client import rank_header
from agents.gateway.errors import Rejection
from agents.gateway.http_client import HttpClient
from agents.gateway.prompt_logprobs import PromptLogprobs
from agents.gateway.protocols.base import EngineProtocol
from agents.gateway.protocols.mooncake import mooncake_handover
from twin.scheduling.engine_map import MappedEngine

_PREFILL_PARAMS: Json = {
    "do_remote_decode": True,
    "do_remote_prefill": False,
    "remote_engine_id": None,
    "remote_block_ids": None,
    "remote_host": None,
    "remote_port": None,
}


class VllmProtocol(EngineProtocol):
    def __init__(self, side_client: HttpClient) -> None:
        """The side client calls an engine's other ports, so it must not carry the engines' API key."""
        self._side_client = side_client

    async def serve_on_one(self, attempt: Attempt, engine: MappedEngine) -> None:
        await attempt.answer_from(engine, _with_priority(attempt), _headers(attempt, engine))

    async def serve_on_pair(self, attempt: Attempt) -> None:
        if _is_for_prefill_alone(attempt):
            await self.serve_on_one(attempt, attempt.prefill)
        else:
            await self._prefill_and_decode(attempt)

    async def _prefill_and_decode(self, attempt: Attempt) -> None:
        params = _PREFILL_PARAMS | p2p_params(attempt.decode, attempt.placement.read_tokens["decode"])
        uses_mooncake = attempt.prefill.instance.bootstrap_port is not None
        transfer_id = f"xfer-{uuid4().hex}" if uses_mooncake else None
        if transfer_id:
            params["transfer_id"] = transfer_id
        reply = await ask_prefill(attempt, params)
        handover = reply.get("kv_transfer_params")
        attempt.handed_over = isinstance(handover, dict) or uses_mooncake
        attempt.prefilled()
        # MooncakeConnector keeps the KV only of a request that ran to its limit.
        if transfer_id and not handover and not attempt.request.api.stopped_by_itself(reply):
            handover = await mooncake_handover(self._side_client, attempt.prefill, transfer_id)
        if not isinstance(handover, dict):
            handover = None
        elif attempt.decode.instance.experimental_p2p_port:
            # With a storage tier of its own, decode would start to read what prefill is about to send it.
            handover = handover | {"kv_load_tiers": []}
        await answer_from_decode(attempt, reply, handover)


async def ask_prefill(attempt: Attempt, params: Json) -> Json:
    api = attempt.request.api
    fields = api.for_prefill(_with_priority(attempt))
    fields["kv_transfer_params"] = params
    if _echoes_logprobs(attempt):
        fields["max_tokens"] = 0  # vLLM still makes one token, but returns the prompt alone.
    tool_choice = fields.get("tool_choice")
    if api is MESSAGES and isinstance(tool_choice, dict) and tool_choice.get("type") == "tool":
        # With some tool parsers, vLLM answers 400 to a call that is cut off after the "{" of its arguments.
        fields["stop_sequences"] = ["{"]
    [reply] = await attempt.ask(attempt.prefill, fields, _headers(attempt, attempt.prefill))
    return reply


async def answer_from_decode(attempt: Attempt, prefill_reply: Json, handover: Json | None) -> None:
    fields = _with_priority(attempt)
    attempt.prefill_usage = attempt.request.api.usage_of(prefill_reply)
    if handover:
        fields = fields | {"kv_transfer_params": handover}
    if _scores_the_prompt(attempt):
        attempt.prompt_logprobs = PromptLogprobs([prefill_reply], fields, _echoes_logprobs(attempt))
        fields = _without_prompt_logprobs(attempt, fields)
    await attempt.answer_from(attempt.decode, fields, _headers(attempt, attempt.decode))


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


def _with_priority(attempt: Attempt) -> Json:
    """Return the fields with the class's priority. In vLLM the lower value goes first."""
    request_class = attempt.request.request_class
    return attempt.fields | {"priority": -request_class.priority} if request_class else attempt.fields


def _headers(attempt: Attempt, engine: MappedEngine) -> dict[str, str]:
    headers = rank_header(engine)
    headers["X-Request-Id"] = attempt.id
    if request_class := attempt.request.request_class:
        headers["X-Vllm-Priority"] = str(-request_class.priority)  # Messages has no field for it.
    return headers


def _scores_the_prompt(attempt: Attempt) -> bool:
    """Say whether vLLM would compute the prompt's log-probabilities, for which it reuses no KV."""
    fields = attempt.fields
    if not attempt.request.api.has_choices:
        return False
    echoes_a_chat = attempt.request.api is CHAT and bool(fields.get("echo"))
    return fields.get("prompt_logprobs") is not None or echoes_a_chat or _echoes_logprobs(attempt)


def _echoes_logprobs(attempt: Attempt) -> bool:
    fields = attempt.fields
    return (
        attempt.request.api is COMPLETIONS and bool(fields.get("echo")) and fields.get("logprobs") is not None
    )


def _is_for_prefill_alone(attempt: Attempt) -> bool:
    """Say whether the request asks for no answer, or is one that decode cannot serve without its prompt."""
    fields = attempt.fields
    if fields.get("stream") and fields.get("prompt_logprobs") and attempt.request.api.has_choices:
        raise Rejection(400, "prompt_logprobs cannot be streamed")
    if not fields.get("echo"):
        return False
    if attempt.request.api is CHAT:
        return bool(fields.get("logprobs"))
    return attempt.request.api is COMPLETIONS and fields.get("max_tokens") == 0


def _without_prompt_logprobs(attempt: Attempt, fields: Json) -> Json:
    for_decode = dict(fields)
    for_decode.pop("prompt_logprobs", None)
    if _echoes_logprobs(attempt):
        for_decode["echo"] = False
    elif attempt.request.api is CHAT and fields.get("echo"):
        # With echo, vLLM takes this as `prompt_logprobs`, and 0 by default.
        for_decode["top_logprobs"] = None
    return for_decode
