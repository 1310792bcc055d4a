"""One engine's queue of reads from the store."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from typing import NamedTuple

from twinpath_connector.blocks import BlockFormat
from twinpath_connector.buffer import Slot, run_in_thread
from twinpath_connector.errors import Failure
from twinpath_connector.stats import Stats
from twinpath_connector.store.base import BlockStore
from twinpath_connector.store.presence import PresenceCheck

PROBES_PER_ROUND = 8


class ReadResult(NamedTuple):
    blocks: int
    """This many blocks, from the first, are read and verified."""
    failure: Failure | None = None


class StoreReader:
    """Blocks are read in the order asked, `depth` at a time."""

    def __init__(self, store: BlockStore, block_format: BlockFormat, depth: int, stats: Stats) -> None:
        self._store = store
        self._presence = PresenceCheck(store)
        self._format = block_format
        self._stats = stats
        self._depth_limit = asyncio.Semaphore(depth)
        self.queued_blocks = 0
        self.reading = 0
        self._clocked_at = time.monotonic()
        self._seconds_for_each_read = 0.0
        """The reads under way share this clock, so that each is charged its part of the link's time."""

    async def count_stored(self, keys: Sequence[str]) -> int:
        """Return how many of the keys, from the first, are in the store.

        Eviction takes a prefix from its end, so a few rounds of probes find where it stops. A hole that
        they miss is found by the read.
        """
        present = 0
        first_absent = len(keys)
        while present < first_absent:
            step = ceil((first_absent - present) / PROBES_PER_ROUND)
            probes = sorted(range(first_absent - 1, present - 1, -step))
            answers = await self._presence.of([keys[index] for index in probes])
            for index, is_present in zip(probes, answers, strict=True):
                if not is_present:
                    first_absent = index
                    break
                present = index + 1
        return present

    @contextmanager
    def expecting(self, blocks: int) -> Iterator[None]:
        """Count these blocks in the queue while they wait for room in the buffer."""
        self._add_to_queue(blocks)
        try:
            yield
        finally:
            self._add_to_queue(-blocks)

    async def wait_for_turn(self) -> None:
        """Wait until every read that is queued now has started."""
        async with self._depth_limit:
            pass

    async def read(self, keys: Sequence[str], slots: Sequence[Slot], not_before: float = 0) -> ReadResult:
        """Read the blocks into the slots, as far as the first that fails. That failure is counted."""
        reads = [
            asyncio.create_task(self._read_block(key, slot, not_before))
            for key, slot in zip(keys, slots, strict=True)
        ]
        self._add_to_queue(len(reads))
        for read in reads:
            read.add_done_callback(self._leave_queue)
        seconds: list[float] = []
        try:
            for read in reads:
                seconds.append(await read)
        except Failure as failure:
            self._stats.count_failure(failure)
            return ReadResult(len(seconds), failure)
        finally:
            for read in reads:
                read.cancel()
        if reads:
            self._stats.count_read(sum(seconds))
        return ReadResult(len(reads))

    def update_clock(self) -> None:
        now = time.monotonic()
        if self.reading:
            self._stats.totals.read_busy_seconds += now - self._clocked_at
            self._seconds_for_each_read += (now - self._clocked_at) / self.reading
        self._clocked_at = now

    async def _read_block(self, key: str, slot: Slot, not_before: float) -> float:
        """Return the block's share of the link's time."""
        async with self._depth_limit:
            seconds = await self._fetch(key, slot)
        await run_in_thread(None, [slot], partial(self._format.verify, slot.memory, key, not_before))
        return seconds

    async def _fetch(self, key: str, slot: Slot) -> float:
        self.update_clock()
        self.reading += 1
        started = self._seconds_for_each_read
        try:
            await self._store.read(key, slot, self._count_bytes)
        finally:
            self.update_clock()
            self.reading -= 1
        return self._seconds_for_each_read - started

    def _count_bytes(self, size: int) -> None:
        self._stats.totals.read_bytes += size

    def _leave_queue(self, read: asyncio.Task[float]) -> None:
        self._add_to_queue(-1)
        if not read.cancelled():
            read.exception()  # marks it as seen, since only the first failure is reported

    def _add_to_queue(self, blocks: int) -> None:
        self.queued_blocks += blocks
        self._stats.changed()
