"""A canary is a request for one token. Its fate shows whether an engine or a request is at fault."""

from http import HTTPStatus

from agents.gateway.apis.completions import COMPLETIONS
from agents.gateway.bodies import Json
from agents.gateway.engine_client import EngineClient
from agents.gateway.errors import EngineFailure, FailureKind, Rejection
from twin.scheduling.engine_map import MappedEngine

CANARY_BODY: Json = {"prompt": "Hello", "max_tokens": 1}


async def send_canary(engines: EngineClient, engine: MappedEngine) -> EngineFailure | None:
    """Return the engine's failure, or None once it has served the canary or has said that it is full."""
    instance = engine.instance
    if instance.engine == "sglang":
        # One side of a pair serves no request alone, but this route has it generate a token.
        status = await engines.status_of(instance, "/health_generate", timeout_s=None)
        is_served = status == HTTPStatus.OK
        return None if is_served else EngineFailure(instance, "generates no token", FailureKind.BROKEN)
    try:
        # A hung engine shows that it has recovered by answering the canary that it was sent before.
        await engines.ask(engine, COMPLETIONS.path, CANARY_BODY, is_watched=False)
    except EngineFailure as failure:
        if failure.kind is FailureKind.UNEXPLAINED:
            return EngineFailure(instance, failure.cause, FailureKind.BROKEN)
        return None if failure.kind is FailureKind.FULL else failure
    except Rejection as rejection:
        return canary_refused(engine, rejection)
    return None


def canary_refused(engine: MappedEngine, rejection: Rejection) -> EngineFailure:
    """Blame the engine for rejecting a request that cannot be wrong."""
    cause = f"refuses even a request for one token, so check its url and dp: {rejection.message:.150}"
    return EngineFailure(engine.instance, cause, FailureKind.BROKEN)
