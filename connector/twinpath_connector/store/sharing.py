"""Notices a decode engine whose writes never reach this engine's store, as when a mount is missing."""

import time
from dataclasses import dataclass

from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.stats import Stats
from twinpath_connector.store.base import BlockStore

CHECK_EVERY_S = 5
MISSES_IN_A_ROW = 3
"""One miss may be an eviction, or a store that was emptied."""


@dataclass
class _CheckedPeer:
    checked_key: str | None = None
    next_check_at: float = 0
    misses: int = 0


class SharingCheck:
    """Hosts may reach one store by different paths, so only its contents can show that it is shared."""

    def __init__(self, store: BlockStore, stats: Stats) -> None:
        self._store = store
        self._stats = stats
        self._peers: dict[str, _CheckedPeer] = {}

    async def look_for(self, key: str, address: str) -> None:
        """Now and then, look for the block that the engine at this address wrote last."""
        peer = self._peers.setdefault(address, _CheckedPeer())
        if key == peer.checked_key or time.monotonic() < peer.next_check_at:
            return
        peer.checked_key = key
        peer.next_check_at = time.monotonic() + CHECK_EVERY_S
        try:
            is_here = await self._store.contains(key)
        except Failure:  # the reads count a store that fails
            return
        peer.misses = 0 if is_here else peer.misses + 1
        if peer.misses >= MISSES_IN_A_ROW:
            message = (
                f"The blocks that {address} writes are not in this engine's store. "
                "Check that both engines reach the same one."
            )
            self._stats.count_failure(Failure(FailureKind.MISMATCH, message))
