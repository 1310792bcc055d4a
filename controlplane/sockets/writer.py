"""Gathers the samples of all of a web process's sockets into few transactions."""

import asyncio

from controlplane.sockets.database import query
from controlplane.telemetry.ingest import Incoming, store

GATHER_S = 0.1


class Writer:
    def __init__(self) -> None:
        self._batch: list[Incoming] = []
        self._commit: asyncio.Task[None] | None = None

    async def store(self, samples: list[Incoming]) -> None:
        """Returns once they are committed."""
        self._batch += samples
        self._commit = self._commit or asyncio.create_task(self._write())
        await asyncio.shield(self._commit)

    async def _write(self) -> None:
        await asyncio.sleep(GATHER_S)
        batch, self._batch, self._commit = self._batch, [], None
        await query(store, batch)


writer = Writer()
