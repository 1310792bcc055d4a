"""Asks the store which blocks it has, without making every request wait for a store that has hung."""

import asyncio
from collections.abc import Sequence

from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.store.base import WAIT_WHILE_FAILING_S, BlockStore


class PresenceCheck:
    """After a lookup has failed, later ones get only a moment, until the store answers one again."""

    def __init__(self, store: BlockStore) -> None:
        self._store = store
        self._last_failure: Failure | None = None

    async def of(self, keys: Sequence[str]) -> list[bool]:
        answers = asyncio.gather(*map(self._store.contains, keys))
        answers.add_done_callback(self._note_outcome)
        if failure := self._last_failure:
            # A lookup that is given up goes on, so that a store that is merely slow is trusted again.
            await asyncio.wait([answers], timeout=WAIT_WHILE_FAILING_S)
            if not answers.done():
                raise Failure(FailureKind.STORE_READ, str(failure))
        return await answers

    def _note_outcome(self, answers: asyncio.Future[list[bool]]) -> None:
        error = answers.exception()
        if error is None or isinstance(error, Failure):
            self._last_failure = error
