"""Keeps HBM blocks from being reused while the data plane reads them."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from vllm.v1.core.block_pool import BlockPool


class _Pin(NamedTuple):
    work: Future[None]
    block_ids: Sequence[int]


class BlockPins:
    """A pin is a reference in vLLM's block pool, so it outlasts a request that ends or is preempted."""

    def __init__(self, pool: BlockPool) -> None:
        self._pool = pool
        self._pinned: list[_Pin] = []

    def __bool__(self) -> bool:
        return bool(self._pinned)

    def hold_until(self, done: Future[None], block_ids: Sequence[int]) -> None:
        self._pool.touch([self._pool.blocks[block_id] for block_id in block_ids])
        self._pinned.append(_Pin(done, block_ids))

    def release_finished(self) -> None:
        still_pinned = []
        for pin in self._pinned:
            if not pin.work.done():
                still_pinned.append(pin)
                continue
            # A prefix's last blocks are freed first, so that they are the first to be evicted.
            self._pool.free_blocks([self._pool.blocks[block_id] for block_id in reversed(pin.block_ids)])
        self._pinned = still_pinned
