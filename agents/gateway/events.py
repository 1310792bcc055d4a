"""Server-sent events, in which OpenAI's API streams an answer."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import orjson

from agents.gateway.bodies import Json

Send = Callable[[bytes], Awaitable[None]]
"""Such a function writes whole events to the client."""
EVENT_END = b"\n\n"
DONE = b"data: [DONE]\n\n"


def parse_events(events: bytes) -> Iterator[Json]:
    """Yield the JSON object of each event that holds one."""
    for line in events.split(b"\n"):
        if not line.startswith(b"data:"):
            continue
        data = line.removeprefix(b"data:")
        if data.lstrip().startswith(b"{"):
            with suppress(orjson.JSONDecodeError):
                yield orjson.loads(data)


def as_event(value: Json) -> bytes:
    return b"data: %s\n\n" % orjson.dumps(value)
