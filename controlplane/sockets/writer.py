"""The samples from all of a web process's sockets are gathered into few transactions."""

import asyncio
import logging
import time
from threading import Thread

from django.db import connection

from controlplane.sockets.database import query
from controlplane.telemetry import overdue
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.ingest import Incoming, store

log = logging.getLogger(__name__)

GATHER_S = 0.1
CROWD = 5
"""If this many sockets wait, it pays to wait for more: a transaction costs as much as dozens of samples."""
GATHER_A_CROWD_S = 0.25
EXPIRY_CHECK_EVERY_S = 60


class SampleWriter:
    def __init__(self) -> None:
        self._batch: list[Incoming] = []
        self._waiting: list[asyncio.Future[None]] = []
        self._commits: set[asyncio.Task[None]] = set()
        self._expiry: Thread | None = None
        self._expiry_check_at = 0.0

    async def store(self, samples: list[Incoming]) -> None:
        """Add the samples to the next transaction, and return once that is committed."""
        if not self._waiting:
            commit = asyncio.create_task(self._gather_and_commit())
            self._commits.add(commit)  # The event loop holds a task only weakly.
            commit.add_done_callback(self._commits.discard)
        committed = asyncio.get_running_loop().create_future()
        self._batch += samples
        self._waiting.append(committed)
        await committed

    async def _gather_and_commit(self) -> None:
        await asyncio.sleep(GATHER_S)
        if len(self._waiting) >= CROWD:
            await asyncio.sleep(GATHER_A_CROWD_S)
        batch = self._batch
        waiting = self._waiting
        self._batch = []
        self._waiting = []
        failure = None
        try:
            await query(store, batch)
        except Exception as error:
            log.warning("%d samples could not be stored", len(batch), exc_info=True)
            failure = error
        for committed in waiting:
            if committed.cancelled():
                continue
            if failure:
                committed.set_exception(failure.with_traceback(None))
            else:
                committed.set_result(None)
        self._check_expiry()

    def _check_expiry(self) -> None:
        """Whoever stores samples also sees to it that they are deleted, since no worker may be running."""
        if time.monotonic() < self._expiry_check_at or (self._expiry and self._expiry.is_alive()):
            return
        self._expiry_check_at = time.monotonic() + EXPIRY_CHECK_EVERY_S
        self._expiry = Thread(target=_expire_unless_workers_do, name="expiry", daemon=True)
        self._expiry.start()


def _expire_unless_workers_do() -> None:
    try:
        if overdue.expiry_has_stopped(time.time()):
            telemetry.expire(time.time())
    except Exception:
        log.exception("old samples cannot be deleted")
    finally:
        connection.close()


sample_writer = SampleWriter()
