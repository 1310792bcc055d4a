"""The peer's end of a session: it reads, holds and offers blocks for another engine."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import takewhile

from twinpath_connector.buffer import Slot, release, releasing, windows
from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.peers import messages
from twinpath_connector.peers.channel import PeerChannel
from twinpath_connector.plane import DataPlane

OFFERS_AHEAD = 2


class Responder:
    def __init__(self, plane: DataPlane, channel: PeerChannel, reserving: asyncio.Lock) -> None:
        """`reserving` is shared by all sessions, and lets one read at a time take its slots."""
        self._plane = plane
        self._channel = channel
        self._reserving = reserving
        self._held = ExitStack()
        self._in_hbm: Mapping[str, int] | None = None

    async def serve(self) -> None:
        """Answer requests until cancelled, and then release all that the session holds."""
        with self._held:
            while True:
                match messages.REQUEST.validate_json(await self._channel.receive_text()):
                    case messages.Resume() as request:
                        await self._channel.send(await self._resume(request))
                    case messages.Count() as request:
                        await self._channel.send(await self._count(request))
                    case messages.Read() as request:
                        await self._channel.send(await self._read(request))
                    case messages.TakeHandoff() as request:
                        self._take_handoff(request)
                    case messages.Stream() as request:
                        await self._stream(request)

    def _take_handoff(self, request: messages.TakeHandoff) -> None:
        plane = self._plane
        self._in_hbm = self._held.enter_context(plane.handoffs.take(request.handoff_id))
        if request.last_written:
            plane.run_in_background(plane.sharing.look_for(request.last_written, request.caller_address))

    async def _resume(self, request: messages.Resume) -> messages.Offer:
        plane = self._plane
        await plane.retention.reserve(request.turn_id)
        retained = plane.retention.take(request.turn_id)
        slots = [retained[key] for key in takewhile(retained.__contains__, request.keys)]
        if slots:  # this engine will want the others too, when the turn comes to decode
            self._held.enter_context(releasing(list(retained.values())))
        else:
            release(retained.values())
        plane.stats.totals.retained_fed_bytes += len(slots) * plane.format.size
        return _offer(slots)

    async def _count(self, request: messages.Count) -> messages.Counted:
        try:
            stored = await self._plane.reader.count_stored(request.keys)
        except Failure as failure:
            self._plane.stats.count_failure(failure)
            stored = 0
        return messages.Counted(stored=stored, capacity=self._plane.buffer.main.capacity)

    async def _read(self, request: messages.Read) -> messages.Offer:
        """Take the slots only when the read is about to start, so that a queue displaces no retained KV."""
        plane = self._plane
        with plane.reader.expecting(len(request.keys)):
            async with self._reserving:
                await plane.reader.wait_for_turn()
                slots = await plane.buffer.main.take(len(request.keys))
        self._held.enter_context(releasing(slots))
        read, failure = await plane.reader.read(
            request.keys, slots, max(request.not_before, plane.not_before)
        )
        plane.buffer.main.publish(slots[:read], request.keys[:read])
        return _offer(slots[:read], failure)

    async def _stream(self, request: messages.Stream) -> None:
        """Fill the next window while the caller pulls the last."""
        offered = deque[list[Slot]]()

        async def release_oldest() -> None:
            await self._channel.receive(messages.Pulled)
            release(offered.popleft())

        pool = self._plane.buffer.outbound
        try:
            for keys in windows(request.keys, pool.window):
                # A stream never waits for slots while it holds some, which could deadlock two streams.
                while offered and (len(offered) == OFFERS_AHEAD or not pool.has_spare(len(keys))):
                    await release_oldest()
                offered.append(await pool.take(len(keys)))
                offer = await self._fill(keys, offered[-1], request.not_before)
                await self._channel.send(offer)
                if offer.failure:
                    break
            while offered:
                await release_oldest()
        finally:
            for slots in offered:
                release(slots)

    async def _fill(self, keys: Sequence[str], slots: list[Slot], not_before: float) -> messages.Offer:
        """Offer a handoff's blocks from HBM, and any others from the main pool or the store."""
        plane = self._plane
        if self._in_hbm is not None:
            if not all(key in self._in_hbm for key in keys):
                ended = Failure(FailureKind.MISSING_BLOCK, "Decode came for a handoff that has ended.")
                plane.stats.count_failure(ended)
                return _offer([], ended)
            await plane.copy_out(keys, [self._in_hbm[key] for key in keys], slots)
            return _offer(slots)
        resident = plane.buffer.main.find(keys)
        slots += resident.values()  # so that they are released with this window
        if len(resident) == len(keys):
            return _offer([resident[key] for key in keys])
        read, failure = await plane.reader.read(keys, slots[: len(keys)], max(not_before, plane.not_before))
        return _offer(slots[:read], failure)


def _offer(slots: Sequence[Slot], failure: Failure | None = None) -> messages.Offer:
    addresses = [slot.address for slot in slots]
    return messages.Offer(addresses=addresses, failure=failure.kind if failure else None)
