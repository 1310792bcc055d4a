"""The bounded DRAM buffer: slots of one Full Block each, in three pools.

Requests hold slots of the main pool while they wait for a pass or a peer. The two transit pools carry
blocks that only pass through, so a prompt longer than the buffer still moves, and a full main pool
cannot deadlock two engines that each wait for the other.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from twinpath_connector.blocks import BlockFormat
from twinpath_connector.memory import SharedMemory

T = TypeVar("T")
TRANSIT_SHARE = 1 / 16
MAX_TRANSIT_BYTES = 256 * 2**20


class Slot:
    """Whatever touches a slot's memory holds a reference, so that the slot is not reused beneath it."""

    def __init__(self, pool: "SlotPool", index: int, memory: memoryview, address: int) -> None:
        self.pool = pool
        self.index = index
        self.memory = memory
        self.address = address
        self.references = 0
        self.key: str | None = None


def hold(slots: Iterable[Slot]) -> None:
    for slot in slots:
        slot.references += 1


def release(slots: Iterable[Slot]) -> None:
    for slot in slots:
        slot.references -= 1
        if not slot.references:
            slot.pool.give_back(slot)


@contextmanager
def releasing(slots: list[Slot]) -> Iterator[list[Slot]]:
    try:
        yield slots
    finally:
        release(slots)


async def run_in_thread(threads: Executor | None, slots: Sequence[Slot], work: Callable[[], T]) -> T:
    """Run `work`, which touches these slots. If the caller gives up, the thread keeps them until it ends."""
    loop = asyncio.get_running_loop()
    abandoned = False

    def work_unless_abandoned() -> T:
        if abandoned:
            raise asyncio.CancelledError
        return work()

    def on_done(finished: asyncio.Future[T]) -> None:
        release(slots)
        if not finished.cancelled():
            finished.exception()  # marks it as seen, for a caller that has gone

    hold(slots)
    running = loop.run_in_executor(threads, work_unless_abandoned)
    running.add_done_callback(on_done)
    try:
        return await asyncio.shield(running)
    finally:
        abandoned = True


class _SlotRequest(NamedTuple):
    slots: int
    granted: asyncio.Future[list[Slot]]


class SlotPool:
    """Slots that are taken all at once, first come, first served."""

    def __init__(self, memory: SharedMemory, slot_bytes: int, indexes: range) -> None:
        self.capacity = len(indexes)
        self.reclaim: Callable[[], bool] = lambda: False
        """The pool calls this to take back retained slots. It returns False if there are none."""
        self.on_change: Callable[[], None] = lambda: None
        self._free: list[Slot] = []
        self._waiting = deque[_SlotRequest]()
        self._by_key: dict[str, list[Slot]] = {}
        for index in reversed(indexes):
            start = index * slot_bytes
            view = memory.view[start : start + slot_bytes]
            self._free.append(Slot(self, index, view, memory.address + start))

    @property
    def free(self) -> int:
        return len(self._free)

    @property
    def window(self) -> int:
        """Return how many blocks to move through this pool at a time, so that two steps can overlap."""
        return max(1, self.capacity // 2)

    async def take(self, count: int) -> list[Slot]:
        assert count <= self.capacity, "The pool can never grant that many slots."
        if not count:
            return []
        granted: asyncio.Future[list[Slot]] = asyncio.get_running_loop().create_future()
        self._waiting.append(_SlotRequest(count, granted))
        self.serve_waiters()
        try:
            return await granted
        except asyncio.CancelledError:
            if granted.done() and not granted.cancelled():
                release(granted.result())
            self.serve_waiters()
            raise

    def has_spare(self, count: int) -> bool:
        """Return whether `take` would return at once, and displace nothing."""
        return not count or (not self._waiting and count <= self.free)

    def publish(self, slots: Sequence[Slot], keys: Sequence[str]) -> None:
        """Let `find` see these verified blocks for as long as anyone holds them."""
        for slot, key in zip(slots, keys, strict=True):
            slot.key = key
            self._by_key.setdefault(key, []).append(slot)

    def find(self, keys: Iterable[str]) -> dict[str, Slot]:
        """Return those of the blocks that are here. The caller releases them."""
        found = {key: self._by_key[key][0] for key in keys if key in self._by_key}
        hold(found.values())
        return found

    def give_back(self, slot: Slot) -> None:
        if slot.key is not None:
            copies = self._by_key[slot.key]
            copies.remove(slot)
            if not copies:
                del self._by_key[slot.key]
            slot.key = None
        self._free.append(slot)
        self._grant()
        self.on_change()

    def serve_waiters(self) -> None:
        self._grant()
        while self._waiting and self.reclaim():
            self._grant()

    def _grant(self) -> None:
        while self._waiting:
            request = self._waiting[0]
            if not request.granted.cancelled():
                if request.slots > self.free:
                    return
                request.granted.set_result(self._pop(request.slots))
            self._waiting.popleft()

    def _pop(self, count: int) -> list[Slot]:
        slots = [self._free.pop() for _ in range(count)]
        hold(slots)
        self.on_change()
        return slots


class Buffer:
    def __init__(self, memory: SharedMemory, block_format: BlockFormat) -> None:
        self.memory = memory
        size = block_format.size
        transit = max(1, min(int(memory.slots * TRANSIT_SHARE), MAX_TRANSIT_BYTES // size))
        self.inbound = SlotPool(memory, size, range(transit))
        self.outbound = SlotPool(memory, size, range(transit, 2 * transit))
        self.main = SlotPool(memory, size, range(2 * transit, memory.slots))
        self.pools = (self.inbound, self.outbound, self.main)

    @property
    def free(self) -> int:
        return sum(pool.free for pool in self.pools)


def windows(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]
