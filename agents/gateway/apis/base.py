"""The interface of an API."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import ClassVar, NamedTuple

import msgspec
from msgspec import Raw

from agents.gateway.bodies import Body, Json, decode
from agents.gateway.errors import Rejection
from agents.gateway.usage import TokenUsage

MAX_MESSAGES = 20_000
_LIST_DECODER = msgspec.json.Decoder(list[Raw])


class RawPrompt(NamedTuple):
    """A prompt's parts are still the client's JSON. They are listed in the order that the model sees."""

    follows: str | None = None
    """The prompt goes on from the stored response with this id."""
    tools: Raw | None = None
    messages: list[Raw] = []
    text: Raw | None = None
    """In place of messages, the prompt is this text, or these token ids."""


class EventKind(Enum):
    OPENING = auto()
    """The event says only that an answer will follow, so it is held back until one does."""
    CONTENT = auto()
    USAGE = auto()
    """The event has only the usage, which the client may not have asked for."""
    LAST = auto()
    ERROR = auto()


class Api(ABC):
    """An API knows its own JSON. It knows nothing of engines' protocols, and keeps no state."""

    name: ClassVar[str]
    path: ClassVar[str]
    has_choices: ClassVar[bool] = False
    """A request may ask for several samples, and for the log-probabilities of its prompt."""

    def tidy(self, body: Body) -> None:  # noqa: B027 (most APIs have nothing to remove)
        """Remove from a body whatever would only spoil the engines' prefix caches."""

    @abstractmethod
    def prompt_of(self, body: Body) -> RawPrompt:
        """Return the body's prompt, or raise a Rejection if the gateway cannot serve the body."""

    def for_engines(self, fields: Json) -> Json:
        """Return the client's fields with whatever else the gateway needs of every engine."""
        return fields

    @abstractmethod
    def for_prefill(self, fields: Json) -> Json:
        """Return a copy of the fields that asks for one token, unstreamed."""

    @abstractmethod
    def stopped_by_itself(self, reply: Json) -> bool:
        """Say whether an unstreamed answer ended with a stop token or a stop string, and not at its limit."""

    @abstractmethod
    def usage_of(self, reply: Json) -> TokenUsage:
        """Return the counts in a reply, or in an event of a stream."""

    @abstractmethod
    def set_cache_counts(self, reply: Json, usage: TokenUsage) -> None:
        """Replace the counts of cached tokens in a reply or an event that has a usage."""

    @abstractmethod
    def kind_of(self, event: Json) -> EventKind: ...

    @abstractmethod
    def last_events(self, withheld: Json, fields: Json) -> bytes:
        """Return the end of a stream. `withheld` is its USAGE or LAST event, and `fields` the client's."""

    @abstractmethod
    def error_body(self, rejection: Rejection) -> Json: ...

    def error_event(self, rejection: Rejection) -> Json:
        """Return the event that ends a stream which has begun."""
        return self.error_body(rejection)


def list_in(body: Body, name: str) -> list[Raw]:
    """Return the items of a field that must be a list with something in it."""
    problem = f"{name} is missing, empty, or of the wrong type"
    items = decode(_LIST_DECODER, body.unread[name], problem) if name in body.unread else None
    if not items:
        raise Rejection(400, problem)
    if len(items) > MAX_MESSAGES:
        raise Rejection(400, f"{name} has over {MAX_MESSAGES:,} items")
    return items


def is_string(value: Raw | None) -> bool:
    return value is not None and memoryview(value)[0] == ord('"')


def set_count(counts: Json, name: str, count: int | None) -> None:
    """Set the count or, if it is unknown, leave it out."""
    if count is None:
        counts.pop(name, None)
    else:
        counts[name] = count
