"""SGLang's protocol: both engines get the request at once, and find each other by its bootstrap room."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json, batch_prompts
from agents.gateway.engine_client import EngineResponse, post
from agents.gateway.errors import EngineFailure
from agents.gateway.events import parse_events
from agents.gateway.protocols.base import EngineProtocol
from agents.gateway.usage import TokenUsage
from twin.scheduling.engine_map import MappedEngine

DEFAULT_BOOTSTRAP_PORT = 8998
ROOM_RANGE = 2**63


class SglangProtocol(EngineProtocol):
    takes_batches = True

    @asynccontextmanager
    async def exchange(self, attempt: Attempt) -> AsyncIterator[EngineResponse]:
        body = attempt.body | _bootstrap_fields(attempt)
        prefill_body = body | _rank_field("routed_dp_rank", attempt.prefill)
        decode_body = body | _rank_field("routed_dp_rank", attempt.decode)
        decode_body |= _rank_field("disagg_prefill_dp_rank", attempt.prefill)
        try:
            # If either engine fails, the group cancels the other's request, which would wait for minutes.
            async with asyncio.TaskGroup() as group:
                prefill = group.create_task(_run_prefill(attempt, prefill_body))
                async with _post_to_sglang(attempt, attempt.decode, decode_body) as response:
                    await prefill  # Nothing of decode's answer goes out before prefill has succeeded.
                    yield response
        except BaseExceptionGroup as failures:
            raise failures.exceptions[0] from None


@asynccontextmanager
async def _post_to_sglang(
    attempt: Attempt, engine: MappedEngine, body: Json
) -> AsyncIterator[EngineResponse]:
    async with (
        attempt.cluster.watching(engine),
        post(attempt.session, engine.instance, attempt.path, body, attempt.headers) as response,
    ):
        yield response


async def _run_prefill(attempt: Attempt, body: Json) -> None:
    replies: list[Json] = []
    async with _post_to_sglang(attempt, attempt.prefill, body) as response:
        if body.get("stream"):
            async for events in response.events():
                replies += parse_events(events)
        else:
            replies.append(await response.json())
    for reply in replies:
        if reply.get("error"):
            raise EngineFailure(attempt.prefill.instance.name, f"failed: {reply['error']!s:.200}")
    attempt.prefilled(TokenUsage.of(replies[-1]) if replies else TokenUsage())


def _rank_field(name: str, engine: MappedEngine) -> Json:
    return {name: engine.rank} if engine.instance.dp > 1 else {}


def _bootstrap_fields(attempt: Attempt) -> Json:
    """Return where decode finds prefill. For a batch, each field is a list with an item for each prompt."""
    instance = attempt.prefill.instance
    host = str(urlsplit(str(instance.url)).hostname)
    if ":" in host:
        host = f"[{host}]"
    port = instance.bootstrap_port or DEFAULT_BOOTSTRAP_PORT
    prompts = batch_prompts(attempt.path, attempt.body)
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
