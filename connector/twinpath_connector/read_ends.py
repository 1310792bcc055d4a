"""Tells the gateway when a request's read has ended, which no reply of vLLM's can."""

import asyncio

from cachetools import FIFOCache

REMEMBERED_REQUESTS = 16_384


class _RecentEvents(FIFOCache[str, asyncio.Event]):
    def popitem(self) -> tuple[str, asyncio.Event]:
        """Set an event as it is evicted, so that nobody waits on it for ever."""
        turn_id, event = super().popitem()
        event.set()
        return turn_id, event


class ReadEnds:
    """The gateway may ask before its request has reached the engine, or after the read has ended."""

    def __init__(self) -> None:
        self._events = _RecentEvents(REMEMBERED_REQUESTS)

    def announce(self, turn_id: str) -> None:
        self._event(turn_id).set()

    async def wait(self, turn_id: str) -> None:
        await self._event(turn_id).wait()

    def _event(self, turn_id: str) -> asyncio.Event:
        if turn_id not in self._events:
            self._events[turn_id] = asyncio.Event()
        return self._events[turn_id]
