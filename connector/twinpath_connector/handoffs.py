"""Finished prefills whose KV waits in HBM for a decode engine to fetch it."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from cachetools import FIFOCache

from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.stats import Stats

LEASE_S = 30
"""Decode has this long to come for a handoff. Once it has come, its connection is the lease."""
REMEMBERED_CANCELLATIONS = 16_384


class _OpenHandoff:
    def __init__(self, block_ids: Mapping[str, int]) -> None:
        self.block_ids = block_ids
        self.ended = asyncio.Event()


class Handoffs:
    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._waiting: dict[str, _OpenHandoff] = {}
        self._cancelled: FIFOCache[str, None] = FIFOCache(REMEMBERED_CANCELLATIONS)

    async def offer(self, handoff_id: str, block_ids: Mapping[str, int]) -> None:
        """Offer HBM blocks by their keys. Return once nobody will read them any more."""
        if handoff_id in self._cancelled:
            return
        self._end(handoff_id)
        handoff = _OpenHandoff(block_ids)
        self._waiting[handoff_id] = handoff
        expiry = asyncio.get_running_loop().call_later(LEASE_S, self._expire, handoff_id)
        await handoff.ended.wait()
        expiry.cancel()

    @contextmanager
    def take(self, handoff_id: str) -> Iterator[Mapping[str, int]]:
        """Yield the handoff's HBM blocks, which are none if it has ended."""
        handoff = self._waiting.pop(handoff_id, None) or _OpenHandoff({})
        try:
            yield handoff.block_ids
        finally:
            handoff.ended.set()

    def cancel(self, handoff_id: str) -> None:
        """End the handoff, unless decode has already come for it. One that is offered later ends at once.

        When a client hangs up, the gateway's word can arrive before prefill's last pass ends, and vLLM's
        abort after it.
        """
        self._cancelled[handoff_id] = None
        self._end(handoff_id)

    def _end(self, handoff_id: str) -> None:
        if handoff := self._waiting.pop(handoff_id, None):
            handoff.ended.set()

    def _expire(self, handoff_id: str) -> None:
        if handoff_id in self._waiting:
            self._stats.count_failure(Failure(FailureKind.EXPIRED, f"No decode engine came in {LEASE_S} s."))
            self._end(handoff_id)
