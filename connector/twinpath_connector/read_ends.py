"""Tells the gateway when a request's read has ended, which no reply of vLLM's can."""

import asyncio
from collections import OrderedDict

REMEMBERED_REQUESTS = 16_384


class ReadEnds:
    """The gateway may ask before its request has reached the engine, or after the read has ended."""

    def __init__(self) -> None:
        self._events = OrderedDict[str, asyncio.Event]()

    def announce(self, turn_id: str) -> None:
        self._event(turn_id).set()

    async def wait(self, turn_id: str) -> None:
        await self._event(turn_id).wait()

    def _event(self, turn_id: str) -> asyncio.Event:
        event = self._events.setdefault(turn_id, asyncio.Event())
        if len(self._events) > REMEMBERED_REQUESTS:
            _, oldest = self._events.popitem(last=False)
            oldest.set()
        return event
