"""Server-sent events, in which every API streams an answer."""

from collections.abc import Awaitable, Callable

from agents.gateway.bodies import Json, encode, object_in

Send = Callable[[bytes], Awaitable[None]]
"""Such a function writes whole events to the client."""
EVENT_END = b"\n\n"
DONE = b"data: [DONE]\n\n"


def split_events(events: bytes) -> list[bytes]:
    return [event + EVENT_END for event in events.removesuffix(EVENT_END).split(EVENT_END)]


def is_done(event: bytes) -> bool:
    return _data_of(event) == b"[DONE]"


def parse_event(event: bytes) -> Json | None:
    """Return the event's JSON object, if it holds one."""
    return object_in(_data_of(event))


def as_event(value: Json) -> bytes:
    """Return the value as an event. In the APIs whose events have a type, that is also the event's name."""
    if isinstance(value.get("type"), str):
        return b"event: %s\ndata: %s\n\n" % (value["type"].encode(), encode(value))
    return b"data: %s\n\n" % encode(value)


def _data_of(event: bytes) -> bytes:
    lines = event.split(b"\n")
    return b"\n".join([line.removeprefix(b"data:") for line in lines if line.startswith(b"data:")]).strip()
