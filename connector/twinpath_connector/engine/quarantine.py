"""Keeps other requests away from HBM blocks whose layers are still arriving from decode."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm.v1.core.block_pool import BlockPool


@dataclass
class _SuspectBlocks:
    position: int
    block_hash: bytes
    block_ids: set[int] = field(default_factory=set)


class Quarantine:
    """vLLM puts a request's blocks in its prefix cache when it schedules them, before the pass fills them.

    If decode dies during that pass, those blocks and all after them hold wrong KV. So a request that would
    hit them waits until the last layer has arrived or, failing that, until they have left the prefix cache.
    """

    def __init__(self, pool: BlockPool) -> None:
        self._pool = pool
        self._suspects: dict[str, _SuspectBlocks] = {}

    def begin(self, request_id: str, position: int, block_hash: bytes) -> None:
        """Suspect the request's blocks from this one on."""
        self._suspects[request_id] = _SuspectBlocks(position, block_hash)

    def note_blocks(self, request_id: str, block_ids: Sequence[int]) -> None:
        """Take note of all of a request's blocks, each time that it may have been given more."""
        suspect = self._suspects[request_id]
        suspect.block_ids.update(block_ids[suspect.position :])

    def blocks_hit(self, block_hashes: Sequence[bytes], hit_blocks: int) -> bool:
        """Return whether a hit of that many blocks in the prefix cache includes a suspect one."""
        return any(
            suspect.position < hit_blocks and block_hashes[suspect.position] == suspect.block_hash
            for suspect in self._suspects.values()
        )

    def end(self, request_id: str, is_sound: bool) -> None:
        suspect = self._suspects.pop(request_id)
        if not is_sound:
            self._pool.evict_blocks(suspect.block_ids)
