"""Loads a hit into HBM beside the engine's passes, a window at a time, so that any length fits."""

import asyncio
import time
from collections.abc import Sequence

from twinpath_connector.buffer import Slot, releasing, windows
from twinpath_connector.errors import Failure
from twinpath_connector.lookup import Lookup
from twinpath_connector.peers import messages
from twinpath_connector.plane import DataPlane
from twinpath_connector.stats import LoadPath
from twinpath_connector.transfer import Pull


class StreamedLoad:
    def __init__(self, plane: DataPlane, lookup: Lookup, first: int, block_ids: Sequence[int]) -> None:
        """Prepare to load the lookup's blocks, from number `first` on, into these HBM blocks."""
        self._plane = plane
        self._lookup = lookup
        self._session = lookup.session
        self._keys = lookup.keys[first : first + len(block_ids)]
        self._missing = dict(zip(self._keys, block_ids, strict=True))
        self._peer_keys = set(lookup.keys[: lookup.hit.peer_blocks])

    @property
    def loaded(self) -> int:
        """Return how many blocks, from the first, are in HBM."""
        for index, key in enumerate(self._keys):
            if key in self._missing:
                return index
        return len(self._keys)

    async def run(self) -> None:
        """Take each block from this buffer if it is here, else by its own path, else by the other."""
        resident = self._plane.buffer.main.find(self._keys)
        with releasing(list(resident.values())) as slots:
            await self._copy_in(list(resident), slots)
        from_peer = [key for key in self._missing if key in self._peer_keys]
        from_store = [key for key in self._missing if key not in self._peer_keys]
        async with asyncio.TaskGroup() as both:
            both.create_task(self._stream_from_peer(from_peer))
            both.create_task(self._stream_from_store(from_store))
        await self._stream_from_store([key for key in from_peer if key in self._missing])
        await self._stream_from_peer([key for key in from_store if key in self._missing])

    async def _stream_from_store(self, keys: Sequence[str]) -> None:
        plane = self._plane
        started_at = time.monotonic()
        loaded = 0
        for window in windows(keys, plane.buffer.inbound.window):
            with (
                plane.reader.expecting(len(keys) - loaded - len(window)),
                releasing(await plane.buffer.inbound.take(len(window))) as slots,
            ):
                read, failure = await plane.reader.read(window, slots, plane.not_before)
                await self._copy_in(window[:read], slots[:read])
            loaded += read
            if failure:
                break
        plane.stats.count_load(LoadPath.LOCAL, loaded * plane.format.size, time.monotonic() - started_at)

    async def _stream_from_peer(self, keys: Sequence[str]) -> None:
        if not (keys and self._session):
            return
        plane = self._plane
        channel = self._session.channel
        started_at = time.monotonic()
        loaded = 0
        try:
            await channel.send(messages.Stream(keys=keys, not_before=plane.not_before))
            while loaded < len(keys):
                offer = await channel.receive(messages.Offer)
                await self._pull(keys[loaded:], offer.addresses)
                loaded += len(offer.addresses)
                await channel.send(messages.Pulled())
                if offer.failure:  # the peer has counted it
                    self._session = None
                    break
        except Failure as failure:
            plane.stats.count_failure(failure)
            self._session = None
        if not self._lookup.hit.in_dram:  # otherwise the lookup has counted these blocks
            path = self._lookup.hit.peer_path
            plane.stats.count_load(path, loaded * plane.format.size, time.monotonic() - started_at)

    async def _pull(self, keys: Sequence[str], addresses: Sequence[int]) -> None:
        assert self._session
        pool = self._plane.buffer.inbound
        for window in windows(list(zip(keys, addresses, strict=False)), pool.window):
            with releasing(await pool.take(len(window))) as slots:
                pulls = [Pull(key, address, slot) for (key, address), slot in zip(window, slots, strict=True)]
                await self._plane.transfer.pull_blocks(self._session.endpoint, pulls)
                await self._copy_in([pull.key for pull in pulls], slots)

    async def _copy_in(self, keys: Sequence[str], slots: Sequence[Slot]) -> None:
        if keys:
            await self._plane.hbm.copy_in(slots, [self._missing[key] for key in keys])
        for key in keys:
            del self._missing[key]
