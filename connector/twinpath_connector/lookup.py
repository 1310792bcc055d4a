"""Finds a prompt's cached blocks and reads them into DRAM, on this engine, on decode, or on both."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from twinpath_connector.buffer import Slot, release
from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.peers import messages
from twinpath_connector.peers.channel import Session
from twinpath_connector.plane import DataPlane
from twinpath_connector.stats import LoadPath
from twinpath_connector.store.reader import ReadResult
from twinpath_connector.transfer import Pull


@dataclass(frozen=True)
class Route:
    """A route is the gateway's choice of which engine reads."""

    decode_address: str | None = None
    """The paired decode engine's connector, if the second path may be used."""
    decode_share: float = 0
    """The share of the stored blocks that decode reads. It reads the first ones."""
    resumes: str | None = None
    """The earlier turn whose KV decode has retained."""


@dataclass
class Hit:
    """The cached start of a prompt: first the blocks that come from the peer, then those read here."""

    peer_blocks: int = 0
    local_blocks: int = 0
    peer_path: LoadPath = LoadPath.DECODE
    in_dram: bool = True
    """Blocks that would not fit in a buffer are not in DRAM. They are read as they stream into HBM."""
    peer_addresses: list[int] = field(default_factory=list)

    @property
    def blocks(self) -> int:
        return self.peer_blocks + self.local_blocks


class Lookup:
    """One request's search. It holds slots here and on decode until it is closed.

    Every lookup takes its own engine's slots before decode's, and waits for slots only while it holds none in
    that pool, so lookups cannot deadlock.
    """

    def __init__(self, plane: DataPlane, keys: Sequence[str]) -> None:
        self.keys = keys
        self.hit = Hit()
        self.session: Session | None = None
        self.path_failure: Failure | None = None
        """The last failure of a whole path, rather than of one block."""
        self._plane = plane
        self._local_slots: list[Slot] = []
        self._staging_slots: list[Slot] = []
        self._failed_path: LoadPath | None = None

    async def find(self, route: Route) -> Hit:
        """Read as much of the prompt as can be had. If a path fails, try the other."""
        plane = self._plane
        started_at = time.monotonic()
        try:
            async with asyncio.timeout(plane.settings.max_wait_s):
                await self._attempt(route)
                if self._failed_path is LoadPath.DECODE:
                    await self._start_over()
                    await self._attempt(Route())
                elif self._failed_path is LoadPath.LOCAL and route.decode_address:
                    await self._start_over()
                    await self._attempt(Route(route.decode_address, decode_share=1))
        except TimeoutError:
            message = f"A read had not ended after {plane.settings.max_wait_s:g} s."
            plane.stats.count_failure(Failure(FailureKind.EXPIRED, message))
            await self._start_over()
        if self.hit.in_dram:
            seconds = time.monotonic() - started_at
            plane.stats.count_load(self.hit.peer_path, self.hit.peer_blocks * plane.format.size, seconds)
            plane.stats.count_load(LoadPath.LOCAL, self.hit.local_blocks * plane.format.size, seconds)
        return self.hit

    async def take_handoff(self, prefill_address: str, handoff_id: str) -> Hit:
        """Count on prefill for every key. The blocks are fetched later, as they stream into HBM."""
        plane = self._plane
        request = messages.TakeHandoff(
            handoff_id=handoff_id,
            caller_address=plane.settings.address,
            last_written=plane.writer.last_written,
        )
        try:
            self.session = await plane.dialler.dial(prefill_address)
            await self.session.channel.send(request)
        except Failure as failure:
            self._count_path_failure(LoadPath.HANDOFF, failure)
            await self._start_over()
            return await self.find(Route())
        self.hit = Hit(peer_blocks=len(self.keys), peer_path=LoadPath.HANDOFF, in_dram=False)
        return self.hit

    async def stage(self) -> list[Slot] | None:
        """Return a slot here for each block of the hit, or None if there is no room for decode's."""
        pool = self._plane.buffer.main
        if not (self.hit.in_dram and pool.has_spare(self.hit.peer_blocks)):
            return None
        self._staging_slots = await pool.take(self.hit.peer_blocks)
        local_slots = self._local_slots[: self.hit.local_blocks]
        arrived_layers = self._plane.buffer.memory.arrived_layers
        arrived_layers[[slot.index for slot in self._staging_slots]] = 0
        arrived_layers[[slot.index for slot in local_slots]] = len(self._plane.format.layers)
        return self._staging_slots + local_slots

    async def pull_layers(self) -> bool:
        """Pull decode's blocks into the staged slots, layer by layer. Return whether all arrived."""
        if not self._staging_slots:
            return True
        assert self.session
        blocks = zip(self.keys, self.hit.peer_addresses, self._staging_slots, strict=False)
        pulls = [Pull(key, address, slot) for key, address, slot in blocks]
        try:
            await self._plane.transfer.pull_layers(self.session.endpoint, pulls)
        except Failure as failure:
            self._count_path_failure(LoadPath.DECODE, failure)
            return False
        return True

    def release_slots(self) -> None:
        """Release this engine's slots. Decode goes on holding its blocks, which it will need itself."""
        release(self._local_slots + self._staging_slots)
        self._local_slots = []
        self._staging_slots = []

    async def close(self) -> None:
        self.release_slots()
        session = self.session
        self.session = None
        if session:
            await session.channel.close()

    async def _start_over(self) -> None:
        await self.close()
        self.hit = Hit()
        self._failed_path = None

    async def _attempt(self, route: Route) -> None:
        if not (self.keys or route.resumes):
            return
        try:
            if route.decode_address and (route.decode_share or route.resumes):
                self.session = await self._plane.dialler.dial(route.decode_address)
            has_resumed = await self._resume(route.resumes) if route.resumes else False
            if not has_resumed:
                await self._read_from_store(route.decode_share)
            if route.decode_address and not (self.hit.in_dram or self.session):
                # The read is still to come, and needs the other path to fall back on.
                self.session = await self._plane.dialler.dial(route.decode_address)
        except Failure as failure:
            path = LoadPath.LOCAL if failure.kind == FailureKind.STORE_READ else LoadPath.DECODE
            self._count_path_failure(path, failure)

    async def _resume(self, turn_id: str) -> bool:
        if not self.session:
            return False
        await self.session.channel.send(messages.Resume(turn_id=turn_id, keys=self.keys))
        offer = await self.session.channel.receive(messages.Offer)
        if offer.addresses:
            self.hit = Hit(
                peer_blocks=len(offer.addresses), peer_path=LoadPath.RETAINED, peer_addresses=offer.addresses
            )
        return bool(offer.addresses)

    async def _read_from_store(self, decode_share: float) -> None:
        plane = self._plane
        counted = messages.Counted(stored=0, capacity=0)
        if self.session and decode_share:
            await self.session.channel.send(messages.Count(keys=self.keys))
            counted = await self.session.channel.receive(messages.Counted)
        # If decode sees nothing, its view of the store may be at fault, so this engine looks too.
        stored = counted.stored or await plane.reader.count_stored(self.keys)
        on_decode = round(decode_share * counted.stored)
        local_keys = self.keys[on_decode:stored]
        if on_decode > counted.capacity or len(local_keys) > plane.buffer.main.capacity:
            self.hit = Hit(peer_blocks=on_decode, local_blocks=len(local_keys), in_dram=False)
            return

        with plane.reader.expecting(len(local_keys)):
            self._local_slots = await plane.buffer.main.take(len(local_keys))
        if self.session and on_decode:
            await self.session.channel.send(
                messages.Read(keys=self.keys[:on_decode], not_before=plane.not_before)
            )
        local = await plane.reader.read(local_keys, self._local_slots, plane.not_before)
        plane.buffer.main.publish(self._local_slots[: local.blocks], local_keys[: local.blocks])
        offer = messages.Offer(addresses=[])
        if self.session and on_decode:
            offer = await self.session.channel.receive(messages.Offer)
        self._keep_sound_blocks(offer, local)

    def _keep_sound_blocks(self, offer: messages.Offer, local: ReadResult) -> None:
        """Keep the blocks before the first failure. The side that read has already counted it."""
        self.hit = Hit(peer_blocks=len(offer.addresses), peer_addresses=offer.addresses)
        if offer.failure:
            failure: Failure | None = Failure(offer.failure, "Decode could not read the store.")
            path = LoadPath.DECODE
        else:
            self.hit.local_blocks = local.blocks
            failure = local.failure
            path = LoadPath.LOCAL
        if failure and not failure.blames_block:
            self._failed_path = path
            self.path_failure = failure

    def _count_path_failure(self, path: LoadPath, failure: Failure) -> None:
        self._plane.stats.count_failure(failure)
        self._failed_path = path
        self.path_failure = failure
