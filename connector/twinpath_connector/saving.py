"""Takes computed blocks out of HBM: into the store, and into the buffer for KV retention.

Each function returns as soon as it has no more use for the HBM blocks.
"""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from twinpath_connector.buffer import Slot, hold, release, releasing, windows
from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.plane import DataPlane
from twinpath_connector.store.base import WAIT_WHILE_FAILING_S


class ComputedBlock(NamedTuple):
    """A full block in HBM."""

    key: str
    block_id: int
    position: int
    computed_at: float


async def save(plane: DataPlane, blocks: Sequence[ComputedBlock]) -> None:
    """Write the blocks to the store. If the store cannot keep up, drop them rather than hold HBM."""
    pool = plane.buffer.outbound
    for window in windows(blocks, pool.window):
        wait_s = WAIT_WHILE_FAILING_S if plane.writer.last_write_failed else plane.settings.timeout_s
        try:
            async with asyncio.timeout(wait_s):
                slots = await pool.take(len(window))
        except TimeoutError:
            message = "Earlier writes to the store have not ended, so new blocks are not stored."
            plane.stats.count_failure(Failure(FailureKind.BUFFER_FULL, message))
            return
        with releasing(slots):
            await _copy_out(plane, window, slots)
            hold(slots)
            for block, slot in zip(window, slots, strict=True):
                plane.run_in_background(_write(plane, block, slot))


async def save_if_absent(plane: DataPlane, blocks: Sequence[ComputedBlock]) -> None:
    """Write back the part of a cached prefix that the store has lost, or never had."""
    try:
        stored = await plane.reader.count_stored([block.key for block in blocks])
    except Failure as failure:
        plane.stats.count_failure(failure)
        return
    await save(plane, blocks[stored:])


async def retain(plane: DataPlane, blocks: Sequence[ComputedBlock], turn_id: str, keep_s: float) -> None:
    """Keep a finished turn in the buffer, if all of it fits in slots that nobody wants."""
    pool = plane.buffer.main
    slots = pool.find(block.key for block in blocks)
    absent = [block for block in blocks if block.key not in slots]
    if not pool.has_spare(len(absent)):
        release(slots.values())
        return
    arrived = asyncio.Event()
    plane.retention.arriving[turn_id] = arrived
    keys = [block.key for block in absent]
    new_slots = await pool.take(len(absent))
    slots.update(zip(keys, new_slots, strict=True))
    try:
        with releasing(list(slots.values())):
            await _copy_out(plane, absent, new_slots)
            pool.publish(new_slots, keys)
            hold(slots.values())
        plane.retention.keep(turn_id, slots, keep_s)
    finally:
        plane.retention.arriving.pop(turn_id, None)
        arrived.set()


async def _copy_out(plane: DataPlane, blocks: Sequence[ComputedBlock], slots: Sequence[Slot]) -> None:
    await plane.copy_out([block.key for block in blocks], [block.block_id for block in blocks], slots)


async def _write(plane: DataPlane, block: ComputedBlock, slot: Slot) -> None:
    with releasing([slot]):
        await plane.writer.write(block.key, slot, block.position, block.computed_at)
