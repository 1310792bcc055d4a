"""The interface that each kind of store implements."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from twinpath_connector.buffer import Slot

SUFFIX = ".kv"
WAIT_WHILE_FAILING_S = 0.25
"""A request, or its HBM, waits this long for a store that has failed and has not answered since."""


class StoreEntry(NamedTuple):
    size: int
    used_at: float


class BlockStore(Protocol):
    """A store holds blocks by key. Every method either returns in bounded time or raises Failure."""

    bypasses_page_cache: bool

    async def contains(self, key: str) -> bool: ...

    async def read(self, key: str, slot: Slot, on_bytes: Callable[[int], None]) -> None:
        """Fill the slot, telling `on_bytes` of each part. The caller verifies the block."""

    async def write(self, key: str, slot: Slot, used_at: float) -> None:
        """Store the slot's block, so that no reader ever sees part of it."""

    async def touch(self, entries: Mapping[str, StoreEntry]) -> None:
        """Record that these blocks were used, which puts off their eviction."""

    async def delete(self, key: str) -> None: ...

    async def list_blocks(self) -> dict[str, StoreEntry]: ...

    async def record_survivors(self, entries: Mapping[str, StoreEntry]) -> None:
        """Learn which of the listed blocks an eviction has left."""

    async def close(self) -> None: ...
