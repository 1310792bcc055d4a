"""Decides which of a request's computed blocks leave HBM: for the store, for retention, or for decode."""

import time
from collections.abc import Coroutine, Sequence
from typing import Any
from uuid import uuid4

from twinpath_connector import saving
from twinpath_connector.blocks import block_keys
from twinpath_connector.engine.load import PrefixLoad
from twinpath_connector.engine.params import Handoff
from twinpath_connector.engine.pins import BlockPins
from twinpath_connector.engine.runtime import PlaneRuntime
from twinpath_connector.engine.tracked import TrackedRequest
from twinpath_connector.saving import ComputedBlock

WEIGHTS_CHECK_EVERY_S = 1


class BlockSaver:
    def __init__(self, runtime: PlaneRuntime, pins: BlockPins, block_tokens: int) -> None:
        self._runtime = runtime
        self._pins = pins
        self._block_tokens = block_tokens

    def has_new_blocks(self, tracked: TrackedRequest) -> bool:
        return self._settled_blocks(tracked) > tracked.saved_blocks

    def save_new_blocks(self, tracked: TrackedRequest, block_ids: Sequence[int]) -> None:
        """Start to write the blocks that have filled since the last call."""
        blocks = self._computed(tracked, block_ids, first=tracked.saved_blocks)
        if not blocks:
            return
        tracked.saved_blocks = blocks[-1].position + 1
        self._pin(blocks, self._save(blocks, tracked.cached_blocks, tracked.weights_version))

    def finish(self, tracked: TrackedRequest, block_ids: Sequence[int]) -> None:
        """Write the request's last blocks, and retain all of them if the gateway asked for that."""
        self.save_new_blocks(tracked, block_ids)
        plane = self._runtime.plane
        params = tracked.params
        blocks = self._computed(tracked, block_ids)
        if not blocks:
            return
        self._runtime.submit(plane.writer.touch([block.key for block in blocks]))
        if params.turn_id and params.keep_s and not tracked.was_aborted:
            self._pin(blocks, saving.retain(plane, blocks, params.turn_id, params.keep_s))

    def hand_off(self, tracked: TrackedRequest, block_ids: Sequence[int], load: PrefixLoad) -> Handoff | None:
        """Keep a prefill's blocks in HBM, and its session with decode open, until decode has fetched them."""
        request = tracked.request
        blocks = self._computed(tracked, block_ids)[: request.num_prompt_tokens // self._block_tokens]
        if not (blocks and tracked.namespace):
            return None
        plane = self._runtime.plane
        handoff_id = tracked.params.turn_id or uuid4().hex

        async def offer() -> None:
            await plane.handoffs.offer(handoff_id, {block.key: block.block_id for block in blocks})
            await load.close()

        self._pin(blocks, offer())
        return Handoff(
            address=plane.settings.address,
            id=handoff_id,
            namespace=tracked.namespace,
            blocks=len(blocks),
            cached_blocks=tracked.cached_blocks,
        )

    async def _save(self, blocks: Sequence[ComputedBlock], cached_blocks: int, weights_version: str) -> None:
        if await self._runtime.weights.current(WEIGHTS_CHECK_EVERY_S) != weights_version:
            return  # the request has outlived an update, so its KV belongs to neither version
        plane = self._runtime.plane
        await saving.save(plane, [block for block in blocks if block.position >= cached_blocks])
        await saving.save_if_absent(plane, [block for block in blocks if block.position < cached_blocks])

    def _pin(self, blocks: Sequence[ComputedBlock], work: Coroutine[Any, Any, None]) -> None:
        self._pins.hold_until(self._runtime.submit(work), [block.block_id for block in blocks])

    def _settled_blocks(self, tracked: TrackedRequest) -> int:
        """Count the full blocks that passes have finished writing.

        vLLM counts a hit as computed before the pass that fills it, so nothing is settled until the request's
        own first pass has ended.
        """
        request = tracked.request
        tokens: int = request.num_computed_tokens - request.num_in_flight_tokens
        if tracked.namespace is None or tracked.admitted_tokens is None or tokens <= tracked.admitted_tokens:
            return 0
        return min(tokens // self._block_tokens, len(request.block_hashes))

    def _computed(
        self, tracked: TrackedRequest, block_ids: Sequence[int], first: int = 0
    ) -> list[ComputedBlock]:
        end = min(self._settled_blocks(tracked), len(block_ids))
        keys = block_keys(tracked.namespace or "", tracked.request.block_hashes[first:end])
        now = time.time()
        return [
            ComputedBlock(key, block_ids[position], position, now) for position, key in enumerate(keys, first)
        ]
