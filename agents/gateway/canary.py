"""A canary is a request for one token. Its fate shows whether a vLLM engine or a request is at fault."""

from aiohttp import ClientSession

from agents.gateway.bodies import COMPLETIONS, Json
from agents.gateway.engine_client import post, rank_header
from agents.gateway.errors import EngineFailure, Rejection
from twin.scheduling.engine_map import MappedEngine

CANARY_BODY: Json = {"prompt": "Hello", "max_tokens": 1}


async def send_canary(session: ClientSession, engine: MappedEngine) -> EngineFailure | None:
    """Return the engine's failure, or None once it has served the canary."""
    try:
        async with post(session, engine.instance, COMPLETIONS, CANARY_BODY, rank_header(engine)) as response:
            await response.json()
    except EngineFailure as failure:
        return failure
    except Rejection as rejection:
        return canary_refused(engine, rejection)
    return None


def canary_refused(engine: MappedEngine, rejection: Rejection) -> EngineFailure:
    """Blame the engine for rejecting a request that cannot be wrong."""
    answer = rejection.body.decode(errors="replace")
    cause = f"refuses even a request for one token, so check its url and dp: {answer:.150}"
    return EngineFailure(engine.instance.name, cause)
