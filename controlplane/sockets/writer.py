"""The samples from all of a web process's sockets are gathered into few transactions."""

import asyncio

from controlplane.sockets.database import query
from controlplane.telemetry.ingest import Incoming, store

GATHER_S = 0.1


class SampleWriter:
    def __init__(self) -> None:
        self._batch: list[Incoming] = []
        self._commit: asyncio.Task[None] | None = None

    async def store(self, samples: list[Incoming]) -> None:
        """Add the samples to the next transaction, and return once that is committed."""
        self._batch += samples
        if self._commit is None:
            self._commit = asyncio.create_task(self._gather_and_commit())
        await asyncio.shield(self._commit)  # one socket that closes must not cancel the others' commit

    async def _gather_and_commit(self) -> None:
        await asyncio.sleep(GATHER_S)
        batch = self._batch
        self._batch = []
        self._commit = None
        await query(store, batch)


sample_writer = SampleWriter()
