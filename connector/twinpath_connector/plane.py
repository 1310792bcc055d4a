"""One engine's data plane: the parts through which KV moves. All of them live on one event loop."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, Protocol

from twinpath_connector.blocks import BlockFormat, block_keys
from twinpath_connector.buffer import Buffer, Slot, run_in_thread
from twinpath_connector.errors import Failure
from twinpath_connector.handoffs import Handoffs
from twinpath_connector.memory import SharedMemory
from twinpath_connector.peers.channel import Credentials, Dialler
from twinpath_connector.read_ends import ReadEnds
from twinpath_connector.retention import BufferRetention
from twinpath_connector.settings import ConnectorSettings
from twinpath_connector.stats import Stats, StatsSnapshot
from twinpath_connector.store import open_store
from twinpath_connector.store.reader import StoreReader
from twinpath_connector.store.sharing import SharingCheck
from twinpath_connector.store.writer import StoreWriter
from twinpath_connector.tasks import start_job
from twinpath_connector.transfer import MooncakeTransfer


class Hbm(Protocol):
    """The engine's paged KV cache. A copy that has begun is finished, even if its caller is cancelled."""

    async def copy_in(self, slots: Sequence[Slot], block_ids: Sequence[int]) -> None: ...

    async def copy_out(self, block_ids: Sequence[int], slots: Sequence[Slot]) -> None: ...


class DataPlane:
    def __init__(
        self,
        settings: ConnectorSettings,
        block_format: BlockFormat,
        memory: SharedMemory,
        credentials: Credentials,
        hbm: Hbm,
    ) -> None:
        self.settings = settings
        self.format = block_format
        self.credentials = credentials
        self.hbm = hbm
        self.stats = Stats()
        self.buffer = Buffer(memory, block_format)
        self.retention = BufferRetention(self.buffer.main)
        self.handoffs = Handoffs(self.stats)
        self.read_ends = ReadEnds()
        self.transfer = MooncakeTransfer(
            memory, block_format, settings.host, settings.devices, settings.timeout_s
        )
        self.store = open_store(settings)
        self.reader = StoreReader(self.store, block_format, settings.depth, self.stats)
        limit_bytes = None if settings.store_gb is None else settings.store_gb * 1e9
        self.writer = StoreWriter(self.store, block_format.size, limit_bytes, settings.depth, self.stats)
        self.sharing = SharingCheck(self.store, self.stats)
        self.dialler = Dialler(credentials, settings.timeout_s)
        self.not_before = 0.0
        """Blocks that were sealed before this time count as missing, because the cache was reset then."""
        self._background_tasks = set[asyncio.Task[None]]()
        for pool in self.buffer.pools:
            pool.on_change = self.stats.changed

    def run_in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Run work that nobody waits for, until the plane closes."""
        task = start_job(work)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)

    async def try_store(self) -> None:
        """Look up one block, so that a store that cannot be reached is reported before the first request."""
        try:
            await self.reader.count_stored(block_keys("", [b""]))
        except Failure as failure:
            self.stats.count_failure(failure)

    async def copy_out(self, keys: Sequence[str], block_ids: Sequence[int], slots: Sequence[Slot]) -> None:
        """Copy blocks from HBM into the slots, and seal them."""

        def seal() -> None:
            for key, slot in zip(keys, slots, strict=True):
                self.format.seal(slot.memory, key)

        await self.hbm.copy_out(block_ids, slots)
        await run_in_thread(None, slots, seal)

    def snapshot(self, reads_seen: int) -> StatsSnapshot:
        self.reader.update_clock()
        free = self.buffer.free
        retained = self.retention.slots
        slots = {"free": free, "retained": retained, "in_use": self.buffer.memory.slots - free - retained}
        return StatsSnapshot(
            totals=self.stats.totals,
            read_queue_bytes=self.reader.queued_blocks * self.format.size,
            buffer_bytes={state: count * self.format.size for state, count in slots.items()},
            read_seconds=self.stats.read_seconds_after(reads_seen),
        )

    async def close(self) -> None:
        """Finish the writes that are under way."""
        await asyncio.gather(*self._background_tasks)
        await self.writer.close()
        await self.store.close()
        await self.dialler.close()
