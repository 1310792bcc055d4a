"""SGLang's protocol: both engines get the request at once, and find each other by its bootstrap room."""

import asyncio
import secrets

from agents.gateway.apis.completions import COMPLETIONS, batch_prompts
from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json
from agents.gateway.engine_client import host_of
from agents.gateway.prompt_logprobs import PromptLogprobs
from agents.gateway.protocols.base import EngineProtocol
from twin.scheduling.engine_map import MappedEngine

DEFAULT_BOOTSTRAP_PORT = 8998
ROOM_RANGE = 2**63


class SglangProtocol(EngineProtocol):
    takes_batches = True

    async def serve_on_one(self, attempt: Attempt, engine: MappedEngine) -> None:
        fields = _common_fields(attempt) | _rank_field("routed_dp_rank", engine)
        await attempt.answer_from(engine, fields, _headers(attempt))

    async def serve_on_pair(self, attempt: Attempt) -> None:
        fields = _common_fields(attempt) | _bootstrap_fields(attempt)
        prefill_fields = fields | _rank_field("routed_dp_rank", attempt.prefill)
        decode_fields = fields | _rank_field("routed_dp_rank", attempt.decode)
        decode_fields |= _rank_field("disagg_prefill_dp_rank", attempt.prefill)
        decode_fields.pop("prompt_logprobs", None)
        try:
            # If either engine fails, the group cancels the other's request, which would wait for minutes.
            async with asyncio.TaskGroup() as group:
                prefill = group.create_task(_run_prefill(attempt, prefill_fields))
                await attempt.answer_from(attempt.decode, decode_fields, _headers(attempt), after=prefill)
        except BaseExceptionGroup as failures:
            raise failures.exceptions[0] from None


async def _run_prefill(attempt: Attempt, fields: Json) -> None:
    replies = await attempt.ask(attempt.prefill, fields, _headers(attempt))
    attempt.prefilled()
    echoes = attempt.request.api is COMPLETIONS and bool(fields.get("echo") and fields.get("logprobs"))
    if echoes or fields.get("prompt_logprobs") is not None:
        attempt.prompt_logprobs = PromptLogprobs(replies, fields, echoes, generated_tokens=1)


def _common_fields(attempt: Attempt) -> Json:
    request = attempt.request
    fields = dict(attempt.fields)
    if request.request_class:
        fields["priority"] = request.request_class.priority
    if request.client_id and request.api.has_choices:
        # To abort a request, SGLang aborts all whose ids begin with its id. So no client chooses the start.
        fields["rid"] = f"{secrets.token_hex(8)}-{request.client_id}"
    return fields


def _headers(attempt: Attempt) -> dict[str, str]:
    return {"X-Request-Id": attempt.id}


def _rank_field(name: str, engine: MappedEngine) -> Json:
    return {name: engine.rank} if engine.instance.dp > 1 else {}


def _bootstrap_fields(attempt: Attempt) -> Json:
    """Return where decode finds prefill. For a batch, each field is a list with an item for each prompt."""
    host = host_of(attempt.prefill.instance)
    port = attempt.prefill.instance.bootstrap_port or DEFAULT_BOOTSTRAP_PORT
    prompts = batch_prompts(attempt.request.api, attempt.request.body)
    if prompts is None:
        return {"bootstrap_host": host, "bootstrap_port": port, "bootstrap_room": _new_room(attempt.prefill)}
    return {
        "bootstrap_host": [host] * len(prompts),
        "bootstrap_port": [port] * len(prompts),
        "bootstrap_room": [_new_room(attempt.prefill) for _ in prompts],
    }


def _new_room(prefill: MappedEngine) -> int:
    """Return a random room whose remainder by `dp` is prefill's rank, as SGLang assumes if it is not told."""
    dp = prefill.instance.dp
    return secrets.randbelow(ROOM_RANGE // dp - 1) * dp + prefill.rank
