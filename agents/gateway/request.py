"""A request as the gateway serves it, once it has been read and checked."""

from dataclasses import dataclass
from typing import NamedTuple

from agents.gateway.apis.base import Api
from agents.gateway.bodies import Body
from agents.gateway.events import Send
from agents.gateway.tokens.prefixes import Prompt
from twin.scheduling.engine_map import EngineId


class RequestClass(NamedTuple):
    name: str
    priority: int
    """The class with the higher priority goes first."""


@dataclass(slots=True)
class Request:
    """A client's request for several samples, or with several prompts, becomes several of these."""

    api: Api
    body: Body
    prompt: Prompt
    request_class: RequestClass | None
    """The class is None if the cluster declares none."""
    id: str
    """Engines log the request under this id. No other request in flight at this gateway has it."""
    client_id: str | None
    """This is the client's own X-Request-Id."""
    headers: dict[str, str]
    """These headers of the client's go to the engines."""
    send: Send
    holder: EngineId | None
    """Only this engine can serve the request, since it holds the response that the request goes on from."""
    arrived_at: float
