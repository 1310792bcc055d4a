"""One attempt to load a request's cached prefix, from its lookup until its blocks are in HBM."""

import asyncio
import logging
from collections.abc import Sequence
from typing import NamedTuple

from vllm.lora.request import LoRARequest

from twinpath_connector.blocks import block_keys
from twinpath_connector.engine.params import RequestParams
from twinpath_connector.engine.runtime import PlaneRuntime
from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.lookup import Hit, Lookup, Route
from twinpath_connector.streaming import StreamedLoad
from twinpath_connector.tasks import start_job

log = logging.getLogger("vllm.twinpath")


class FoundPrefix(NamedTuple):
    weights_version: str
    namespace: str | None
    """The namespace is None if this request's KV must not be shared."""
    hit: Hit
    staged_slots: list[int] | None
    """The slots for a layerwise load. Without them, the hit is streamed into HBM."""


class PrefixLoad:
    """A load's coroutines run on the data plane's event loop."""

    def __init__(self, runtime: PlaneRuntime, params: RequestParams) -> None:
        self._runtime = runtime
        self._params = params
        self._lookup = Lookup(runtime.plane, [])
        self._work: asyncio.Task[object] | None = None
        """The search or the stream, which closing the load cuts short."""
        self._pulling: asyncio.Task[bool] | None = None
        self._is_closed = False

    @property
    def path_failure(self) -> str | None:
        failure = self._lookup.path_failure
        return str(failure) if failure else None

    async def find(
        self, block_hashes: Sequence[bytes], adapter: LoRARequest | None, layerwise: bool
    ) -> FoundPrefix:
        """Bring as many of the blocks as can be had into DRAM, and start to pull those that decode holds."""
        self._work = asyncio.current_task()
        try:
            return await self._find(block_hashes, adapter, layerwise)
        except Exception:  # raised in vLLM's scheduler, it would end the engine
            log.exception("DualPath's lookup failed, so the prompt is recomputed.")
            return FoundPrefix(weights_version="", namespace=None, hit=Hit(), staged_slots=None)
        finally:
            if self._params.turn_id:
                self._runtime.plane.read_ends.announce(self._params.turn_id)

    async def all_layers_arrived(self) -> bool:
        assert self._pulling
        return await _succeeded(self._pulling) and self._pulling.result()

    async def stream(self, first: int, block_ids: Sequence[int]) -> int:
        """Load the hit, from its block `first` on, between passes. Return how many blocks are in HBM."""
        if self._is_closed:
            return 0
        load = StreamedLoad(self._runtime.plane, self._lookup, first, block_ids)
        self._work = start_job(load.run())
        await _succeeded(self._work)
        return load.loaded

    async def release_slots(self) -> None:
        """Release this engine's slots, once no pass needs them."""
        if self._pulling:
            await asyncio.wait([self._pulling])
        self._lookup.release_slots()

    async def close(self) -> None:
        self._is_closed = True
        await _stop(self._work)
        await _stop(self._pulling)
        await self._lookup.close()

    async def _find(
        self, block_hashes: Sequence[bytes], adapter: LoRARequest | None, layerwise: bool
    ) -> FoundPrefix:
        runtime = self._runtime
        weights_version = await runtime.weights.current()
        adapter_version = await asyncio.to_thread(runtime.adapters.of, adapter) if adapter else ""
        if adapter_version is None:
            return FoundPrefix(weights_version, namespace=None, hit=Hit(), staged_slots=None)
        namespace = runtime.namespace(weights_version, adapter_version)
        self._lookup = Lookup(runtime.plane, block_keys(namespace, block_hashes))
        hit = await self._search(namespace)
        slots = await self._lookup.stage() if layerwise else None
        if slots is None:
            return FoundPrefix(weights_version, namespace, hit, staged_slots=None)
        self._pulling = start_job(self._lookup.pull_layers())
        return FoundPrefix(weights_version, namespace, hit, [slot.index for slot in slots])

    async def _search(self, namespace: str) -> Hit:
        params = self._params
        if params.handoff is None:
            return await self._lookup.find(Route(params.decode_address, params.decode_share, params.resumes))
        if params.handoff.namespace == namespace:
            return await self._lookup.take_handoff(params.handoff.address, params.handoff.id)
        message = (
            f"The engine at {params.handoff.address} has other weights or settings, so its KV is not used."
        )
        self._runtime.plane.stats.count_failure(Failure(FailureKind.MISMATCH, message))
        return await self._lookup.find(Route())


async def _stop(task: asyncio.Task[object] | None) -> None:
    if task:
        task.cancel()
        await asyncio.wait([task])


async def _succeeded(task: asyncio.Task[object]) -> bool:
    """Wait for the task to end in any way. An error costs a recompute."""
    await asyncio.wait([task])
    return not task.cancelled() and task.exception() is None
