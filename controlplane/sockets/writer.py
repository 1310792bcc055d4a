"""The samples from all of a web process's sockets are gathered into few transactions."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from controlplane.sockets.database import query
from controlplane.sockets.expiry import ExpiryWatch
from controlplane.telemetry.ingest import Incoming, store

log = logging.getLogger(__name__)

GATHER_S = 0.1
CROWD = 5
"""If this many sockets wait, it pays to wait for more: a transaction costs as much as dozens of samples."""
CROWD_PERIOD_S = 0.5
CROWD_PHASE_S = 0.03
"""A crowd is served this long after each half second, in time for the tick (see `clock.TICK_AT_S`)."""
READ_AT_ONCE_S = 0.01
"""After reading messages for this long, the writer lets the event loop serve others."""


class _Submission(NamedTuple):
    read: Callable[[], list[Incoming]]
    outcome: asyncio.Future[None]

    def settle(self, error: Exception | None) -> None:
        if self.outcome.done():  # Its socket may have closed.
            return
        if error:
            self.outcome.set_exception(error.with_traceback(None))
        else:
            self.outcome.set_result(None)


class SampleWriter:
    def __init__(self) -> None:
        self._submissions: list[_Submission] = []
        self._commits: set[asyncio.Task[None]] = set()
        self._expiry = ExpiryWatch()

    async def store(self, read: Callable[[], list[Incoming]]) -> None:
        """Store what `read` returns in the next transaction, and wait for the commit. Raise what it raises.

        Messages are read only then, since reading many in a row takes half as long for each.
        """
        if not self._submissions:
            commit = asyncio.create_task(self._gather_and_commit())
            self._commits.add(commit)  # The event loop holds a task only weakly.
            commit.add_done_callback(self._commits.discard)
        outcome = asyncio.get_running_loop().create_future()
        self._submissions.append(_Submission(read, outcome))
        await outcome

    async def _gather_and_commit(self) -> None:
        crowds_turn_in_s = (CROWD_PHASE_S - time.time()) % CROWD_PERIOD_S
        await asyncio.sleep(min(GATHER_S, crowds_turn_in_s))
        if len(self._submissions) >= CROWD:
            await asyncio.sleep(crowds_turn_in_s - GATHER_S)
        submissions = self._submissions
        self._submissions = []
        failure = None
        try:
            if batch := await _read_all(submissions):
                await query(store, batch)
        except Exception as error:
            log.warning("samples could not be stored", exc_info=True)
            failure = error
        for submission in submissions:
            submission.settle(failure)
        self._expiry.check()


async def _read_all(submissions: list[_Submission]) -> list[Incoming]:
    batch = []
    pause_at = time.monotonic() + READ_AT_ONCE_S
    for submission in submissions:
        try:
            batch += submission.read()
        except Exception as error:
            submission.settle(error)
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + READ_AT_ONCE_S
    return batch


sample_writer = SampleWriter()
