"""Writes blocks to the store, and evicts the least recently used to keep it within its limit."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from twinpath_connector.buffer import Slot, windows
from twinpath_connector.errors import Failure
from twinpath_connector.stats import Stats
from twinpath_connector.store.base import BlockStore, StoreEntry
from twinpath_connector.tasks import start_job

SWEEP_AFTER_SHARE = 0.05
"""A sweep lists the whole store, so it runs only after this share of the limit has been written."""
SWEEP_DOWN_TO_SHARE = 0.9
AGE_OF_A_POSITION_S = 1e-4
"""A block counts as this much older than the one before it, so that a prefix is evicted from its end."""


class StoreWriter:
    def __init__(
        self, store: BlockStore, block_bytes: int, limit_bytes: float | None, depth: int, stats: Stats
    ) -> None:
        self._store = store
        self._block_bytes = block_bytes
        self._limit_bytes = limit_bytes
        self._depth = depth
        self._stats = stats
        self._depth_limit = asyncio.Semaphore(depth)
        self._unswept_bytes = 0
        self._has_swept = False
        self._sweeping: asyncio.Task[None] | None = None
        self.last_written: str | None = None
        self.last_write_failed = False

    async def write(self, key: str, slot: Slot, position: int, computed_at: float) -> None:
        """Store the block at that position of its prompt. A failure is counted, not raised."""
        used_at = computed_at - position * AGE_OF_A_POSITION_S
        try:
            async with self._depth_limit:
                await self._store.write(key, slot, used_at)
        except Failure as failure:
            self._stats.count_failure(failure)
            self.last_write_failed = True
            return
        self.last_write_failed = False
        self.last_written = key
        self._stats.totals.written_bytes += self._block_bytes
        self._stats.changed()
        self._unswept_bytes += self._block_bytes
        if self._sweep_is_due() and (self._sweeping is None or self._sweeping.done()):
            self._sweeping = start_job(self._sweep_while_due())

    async def touch(self, keys: Sequence[str]) -> None:
        """Mark a prompt's blocks as just used."""
        if self._limit_bytes is None:
            return
        now = time.time()
        entries = {
            key: StoreEntry(self._block_bytes, now - position * AGE_OF_A_POSITION_S)
            for position, key in enumerate(keys)
        }
        with suppress(Failure):  # it costs at most an early eviction
            await self._store.touch(entries)

    async def close(self) -> None:
        """Sweep once more, so that an HTTP store's index has this engine's last blocks."""
        if self._sweeping:
            await self._sweeping
        if self._limit_bytes and self._unswept_bytes:
            with suppress(Failure):
                await self._sweep(self._limit_bytes)

    def _sweep_is_due(self) -> bool:
        if self._limit_bytes is None:
            return False
        return not self._has_swept or self._unswept_bytes >= SWEEP_AFTER_SHARE * self._limit_bytes

    async def _sweep_while_due(self) -> None:
        while self._limit_bytes and self._sweep_is_due():
            self._has_swept = True
            self._unswept_bytes = 0
            try:
                await self._sweep(self._limit_bytes)
            except Failure as failure:
                self._stats.count_failure(failure)

    async def _sweep(self, limit_bytes: float) -> None:
        entries = await self._store.list_blocks()
        excess = sum(entry.size for entry in entries.values()) - SWEEP_DOWN_TO_SHARE * limit_bytes
        victims = []
        for key in sorted(entries, key=lambda key: entries[key].used_at):
            if excess <= 0:
                break
            victims.append(key)
            excess -= entries[key].size
        try:
            for window in windows(victims, self._depth):
                await asyncio.gather(*map(self._store.delete, window))
                for key in window:
                    self._stats.totals.evicted_bytes += entries.pop(key).size
                self._stats.changed()
        finally:
            await self._store.record_survivors(entries)
