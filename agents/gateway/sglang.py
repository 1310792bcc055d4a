"""SGLang's protocol: both sides get the request at once, and meet in a numbered room."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from agents.gateway.attempt import Attempt
from agents.gateway.bodies import Json, prompts_in
from agents.gateway.errors import EngineFailure
from agents.gateway.legs import Leg, Usage, parsed_events, post

BOOTSTRAP_PORT = 8998


@asynccontextmanager
async def exchange(attempt: Attempt) -> AsyncIterator[Leg]:
    """If either leg fails the other is cancelled, since it would wait for minutes."""
    prefill, decode = attempt.pair.engines["prefill"], attempt.pair.engines["decode"]
    body = attempt.body | _meeting(attempt)
    to_prefill = body | ({"routed_dp_rank": prefill.rank} if prefill.instance.dp > 1 else {})
    to_decode = body | ({"routed_dp_rank": decode.rank} if decode.instance.dp > 1 else {})
    to_decode |= {"disagg_prefill_dp_rank": prefill.rank} if prefill.instance.dp > 1 else {}
    try:
        async with asyncio.TaskGroup() as legs:
            first = legs.create_task(_prefill(attempt, to_prefill))
            async with (
                attempt.pool.watching(decode),
                post(attempt.session, decode.instance, attempt.path, to_decode, attempt.headers) as leg,
            ):
                await first  # nothing of decode's answer goes out before prefill has succeeded
                yield leg
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None


def _meeting(attempt: Attempt) -> Json:
    """A room's remainder is prefill's rank, which is how SGLang finds that rank when it is not told."""
    instance, rank, _ = attempt.pair.engines["prefill"]
    host, prompts = str(urlsplit(str(instance.url)).hostname), prompts_in(attempt.path, attempt.body)
    rooms = [secrets.randbelow(2**63 // instance.dp - 1) * instance.dp + rank for _ in prompts or [0]]
    fields = {
        "bootstrap_host": [f"[{host}]" if ":" in host else host] * len(rooms),
        "bootstrap_port": [instance.bootstrap_port or BOOTSTRAP_PORT] * len(rooms),
        "bootstrap_room": rooms,
    }
    return fields if prompts else {key: values[0] for key, values in fields.items()}  # type: ignore[index]


async def _prefill(attempt: Attempt, body: Json) -> None:
    engine, replies = attempt.pair.engines["prefill"], []
    async with (
        attempt.pool.watching(engine),
        post(attempt.session, engine.instance, attempt.path, body, attempt.headers) as leg,
    ):
        if body.get("stream"):
            replies = [each async for events in leg.events() for each in parsed_events(events)]
        else:
            replies = [await leg.json()]
    if failed := next((each["error"] for each in replies if each.get("error")), None):
        raise EngineFailure(engine.instance.name, f"failed: {failed!s:.200}")
    attempt.prefilled(Usage.of(replies[-1] if replies else None))
