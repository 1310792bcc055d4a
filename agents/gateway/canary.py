"""A request for one token, which tells a vLLM engine's trouble from a request's."""

from aiohttp import ClientSession

from agents.gateway.bodies import COMPLETIONS, Json
from agents.gateway.errors import EngineFailure, Rejection
from agents.gateway.legs import post, rank_header
from twin.scheduling.engine_map import MappedEngine

ONE_TOKEN: Json = {"prompt": "Hello", "max_tokens": 1}


async def send_canary(session: ClientSession, engine: MappedEngine) -> EngineFailure | None:
    """Return the engine's failure, or None once it has served the request."""
    try:
        async with post(session, engine.instance, COMPLETIONS, ONE_TOKEN, rank_header(engine)) as leg:
            await leg.json()
    except EngineFailure as failure:
        return failure
    except Rejection as rejection:
        return refusal_of(engine, rejection)
    return None


def refusal_of(engine: MappedEngine, rejection: Rejection) -> EngineFailure:
    """Blame the engine for rejecting a request that cannot be wrong."""
    answer = rejection.body[:150].decode(errors="replace")
    return EngineFailure(
        engine.instance.name, f"refuses even a request for one token, so check its url and dp: {answer}"
    )
