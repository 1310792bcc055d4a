"""KV retention: decode keeps a finished turn's blocks in spare slots, to feed its next turn."""

import asyncio
from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from twinpath_connector.buffer import Slot, SlotPool, release


class _BufferedTurn(NamedTuple):
    slots: Mapping[str, Slot]
    expiry: asyncio.TimerHandle


class BufferRetention:
    """Retained turns give way to any request that needs their slots.

    The newest turn goes first, as in the twin: agents come back in turn, so the oldest is wanted next.
    """

    def __init__(self, pool: SlotPool) -> None:
        self._pool = pool
        self._turns = OrderedDict[str, _BufferedTurn]()
        self.arriving: dict[str, asyncio.Event] = {}
        """A turn that is still being copied from the GPU has an event here, set when the copy ends."""
        pool.reclaim = self._drop_newest

    @property
    def slots(self) -> int:
        return len({slot for turn in self._turns.values() for slot in turn.slots.values()})

    def keep(self, turn_id: str, slots: Mapping[str, Slot], keep_s: float) -> None:
        """Take over the caller's references to the slots."""
        self.drop(turn_id)
        expiry = asyncio.get_running_loop().call_later(keep_s, self.drop, turn_id)
        self._turns[turn_id] = _BufferedTurn(slots, expiry)
        self._pool.serve_waiters()
        self._pool.on_change()

    async def reserve(self, turn_id: str) -> int:
        """Return how many blocks the turn has here, and make it the last to give way."""
        if turn_id in self.arriving:
            await self.arriving[turn_id].wait()
        if turn_id not in self._turns:
            return 0
        self._turns.move_to_end(turn_id, last=False)
        return len(self._turns[turn_id].slots)

    def take(self, turn_id: str) -> Mapping[str, Slot]:
        """End the turn's retention, and pass its references to the caller."""
        turn = self._turns.pop(turn_id, None)
        if turn is None:
            return {}
        turn.expiry.cancel()
        self._pool.on_change()
        return turn.slots

    def drop(self, turn_id: str) -> None:
        release(self.take(turn_id).values())

    def clear(self) -> None:
        for turn_id in list(self._turns):
            self.drop(turn_id)

    def _drop_newest(self) -> bool:
        if not self._turns:
            return False
        self.drop(next(reversed(self._turns)))
        return True
