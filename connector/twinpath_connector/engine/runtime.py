"""Runs the data plane on a thread of the scheduler's process."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from twinpath_connector.engine.metadata import WorkerHandshake
from twinpath_connector.engine.support import KvLayout, digest_of
from twinpath_connector.engine.weights import AdapterVersions
from twinpath_connector.engine.workers import WeightsVersion, WorkerConnections
from twinpath_connector.errors import SetupError
from twinpath_connector.memory import SharedMemory
from twinpath_connector.peers.channel import Credentials
from twinpath_connector.plane import DataPlane
from twinpath_connector.serving.server import Server
from twinpath_connector.settings import ConnectorSettings
from twinpath_connector.tasks import submit_job

T = TypeVar("T")
log = logging.getLogger("vllm.twinpath")


class PlaneRuntime:
    """The scheduler's thread calls `submit` and `call_soon`. All else belongs to the event loop."""

    def __init__(
        self,
        settings: ConnectorSettings,
        layout: KvLayout,
        credentials: Credentials,
        checkpoint: str,
        handshakes: Sequence[WorkerHandshake],
    ) -> None:
        self.identity: Mapping[str, str] = credentials.identity
        self.progress = threading.Event()
        """The event is set whenever submitted work ends."""
        self.adapters = AdapterVersions()
        workers = WorkerConnections(handshakes)
        self.weights = WeightsVersion(workers, checkpoint)
        first_worker = handshakes[0]
        memory = SharedMemory.attach(first_worker.memory_path, layout.format, first_worker.slots)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="twinpath-plane", daemon=True).start()

        async def start() -> tuple[DataPlane, Server]:
            plane = DataPlane(settings, layout.format, memory, credentials, workers)
            server = Server(plane)
            try:
                await server.start()
            except SetupError:
                await plane.close()
                raise
            plane.run_in_background(plane.try_store())
            await self.weights.current()
            return plane, server

        self.plane, self._server = self._run(start()).result()
        log.info(
            "DualPath listens on %s, over %s, with a buffer of %d blocks of %.3g MB.",
            settings.address,
            self.plane.transfer.transport,
            memory.slots,
            layout.format.size / 1e6,
        )

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        future = submit_job(work, self._loop)
        future.add_done_callback(lambda _: self.progress.set())
        return future

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(callback)

    def namespace(self, weights_version: str, adapter_version: str) -> str:
        """Name all that decides a block's bytes and that vLLM's hash of its tokens leaves out."""
        return digest_of(repr((sorted(self.identity.items()), weights_version, adapter_version)))

    def close(self) -> None:
        async def close_all() -> None:
            await self._server.close()
            async with asyncio.timeout(self.plane.settings.timeout_s):
                await self.plane.close()

        if self._run(close_all()).exception():
            log.warning("DualPath stopped before all of its blocks were in the store.")

    def _run(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start work whose failure the caller reports."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)
