"""Reads an engine's stream of events. For speed, most events pass as bytes and are never parsed."""

import re
from collections.abc import Callable

from agents.gateway.apis.base import Api, EventKind
from agents.gateway.bodies import Json
from agents.gateway.engine_client import EngineCall
from agents.gateway.engine_errors import error_of_event
from agents.gateway.errors import EngineFailure, Rejection
from agents.gateway.events import as_event, is_done, parse_event, split_events
from agents.gateway.usage import NO_USAGE

Edit = Callable[[Json], bool]
"""Such a function may change an event, and returns whether it did."""
_NEEDS_PARSING = re.compile(
    rb'"(?:(?:usage|error|response|kv_transfer_params)": ?[{"]|type": ?"(?:error|message_stop)")|\[DONE\]'
)
"""An answer's text can match only the last of these, since inside a JSON string quotes are escaped."""


class StreamReader:
    def __init__(self, api: Api, call: EngineCall, edit: Edit) -> None:
        self.edits_every_event = False
        """Without this, `edit` is given only the events that have a usage or transfer params."""
        self.has_ended = False
        self.usage = NO_USAGE
        self.withheld: Json = {}
        """This is the stream's last event, or its event with only the usage. `read` returns neither."""
        self._api = api
        self._call = call
        self._edit = edit
        self._opening = b""
        self._error: Rejection | EngineFailure | None = None

    async def wait_for_start(self) -> None:
        """Wait until some of the answer has come, and raise any error that comes before it.

        Such an error can be retried or be given its own status, even though the engine answered with 200.
        """
        await self._call.wait_for_success()
        while True:
            events = await self._call.next_events()
            self._opening += events
            if any(map(self._starts_the_answer, split_events(events))):
                return

    async def read(self) -> bytes:
        """Return the next events for the client, which may be none. Raise the engine's error, if it comes."""
        if self._error:
            raise self._error
        events = self._opening or await self._call.next_events()
        self._opening = b""
        if not self._needs_parsing(events):
            return events
        for_client = []
        for event in split_events(events):
            for_client.append(self._parse(event) if self._needs_parsing(event) else event)
            if self.has_ended or self._error:
                break
        return b"".join(for_client)

    def _starts_the_answer(self, raw_event: bytes) -> bool:
        event = parse_event(raw_event)
        if event is None:
            return is_done(raw_event)
        kind = self._api.kind_of(event)
        if kind is EventKind.ERROR:
            raise error_of_event(self._call.engine.instance, event)
        return kind is not EventKind.OPENING

    def _needs_parsing(self, events: bytes) -> bool:
        return self.edits_every_event or _NEEDS_PARSING.search(events) is not None

    def _parse(self, raw_event: bytes) -> bytes:
        """Return what the client is to get of one event."""
        if is_done(raw_event):
            self._end()
            return b""
        event = parse_event(raw_event)
        if event is None:
            return raw_event
        kind = self._api.kind_of(event)
        if kind is EventKind.ERROR:
            self._error = error_of_event(self._call.engine.instance, event)
            return b""
        was_edited = self._edit(event)
        self.usage = self.usage.updated_by(self._api.usage_of(event))
        if kind in (EventKind.USAGE, EventKind.LAST):
            self.withheld = event
            if kind is EventKind.LAST:
                self._end()
            return b""
        return as_event(event) if was_edited else raw_event

    def _end(self) -> None:
        self.has_ended = True
        self._call.saw_last_event()


def remove_transfer_params(reply: Json) -> bool:
    """Remove what would tell a client of the engines' own addresses. Return whether there was any."""
    inner = reply.get("response")
    fields = inner if isinstance(inner, dict) else reply
    had_kv_params = fields.pop("kv_transfer_params", None) is not None
    had_encoder_params = fields.pop("ec_transfer_params", None) is not None
    return had_kv_params or had_encoder_params
