"""The engine's workers, as the data plane in the scheduler's process commands them."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client
from typing import Any

from twinpath_connector.buffer import Slot
from twinpath_connector.engine.metadata import WorkerHandshake
from twinpath_connector.engine.weights import live_version


class WorkerConnections:
    """Commands go over a local socket rather than with vLLM's steps, so a copy never waits for a pass."""

    def __init__(self, handshakes: Sequence[WorkerHandshake]) -> None:
        self._connections = [Client(each.socket_address, authkey=each.socket_key) for each in handshakes]
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="twinpath-workers")

    async def copy_in(self, slots: Sequence[Slot], block_ids: Sequence[int]) -> None:
        await self.call("copy_in", [slot.index for slot in slots], block_ids)

    async def copy_out(self, block_ids: Sequence[int], slots: Sequence[Slot]) -> None:
        await self.call("copy_out", block_ids, [slot.index for slot in slots])

    async def call(self, name: str, *arguments: object) -> list[Any]:
        """Return each worker's result. A cancelled caller still waits, as its memory is in use until then."""
        running = asyncio.get_running_loop().run_in_executor(self._thread, self._call, name, arguments)
        cancellation = None
        while not running.done():
            try:
                await asyncio.wait([running])
            except asyncio.CancelledError as error:
                cancellation = error
        if cancellation:
            raise cancellation
        return running.result()

    def _call(self, name: str, arguments: tuple[object, ...]) -> list[Any]:
        for connection in self._connections:
            connection.send((name, arguments))
        results = [connection.recv() for connection in self._connections]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results


class WeightsVersion:
    """Notices when the weights are updated in place, as between the rollouts of reinforcement learning."""

    def __init__(self, workers: WorkerConnections, checkpoint: str) -> None:
        self._workers = workers
        self._checkpoint = checkpoint
        self.last_seen = checkpoint
        """The version at the last check. Any thread may read it."""
        self._live_at_start: str | None = None
        self._samples: list[bytes] | None = None
        self._checked_at = 0.0
        self._checking = asyncio.Lock()

    def force_full_check(self) -> None:
        """Have the next check read all of the weights, whatever the samples say."""
        self._samples = None
        self._checked_at = 0.0

    async def current(self, max_age_s: float = 0) -> str:
        """Return the version of the weights. Call this only while the engine is awake, with them in HBM."""
        fresh_since = time.monotonic() - max_age_s
        async with self._checking:
            if self._checked_at < fresh_since:
                started_at = time.monotonic()
                await self._check()
                self._checked_at = started_at
        return self.last_seen

    async def _check(self) -> None:
        samples = await self._workers.call("sample_weights")
        if samples != self._samples:
            live = live_version(await self._workers.call("sum_weights"))
            self._live_at_start = self._live_at_start or live
            self.last_seen = self._checkpoint if live == self._live_at_start else live
            self._samples = samples
