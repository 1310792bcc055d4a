"""Follows the database once for a whole web process, and tells each of its sockets what has changed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from django.db import Error
from django.db.models import OuterRef, Subquery

from controlplane.clusters.models import Cluster
from controlplane.policies.models import Revision
from controlplane.scheduler.models import StoredPlan
from controlplane.sockets.database import query
from controlplane.tokens import services as tokens

log = logging.getLogger(__name__)

POLL_S = 0.1


class Versions(NamedTuple):
    """Numbers that only grow, for one cluster. Row ids would not do: PostgreSQL commits them out of order."""

    topology: int
    policy: int
    plan: int | None
    tick: int | None
    commands: int


class Snapshot(NamedTuple):
    clusters: dict[int, Versions]
    tokens: frozenset[int]


class Feed:
    def __init__(self) -> None:
        self._listeners: set[asyncio.Event] = set()
        self._task: asyncio.Task[None] | None = None
        self._snapshot = Snapshot({}, frozenset())
        self._polls = 0

    async def follow(self, tell: Callable[[Snapshot], Awaitable[None]]) -> None:
        """Calls `tell` at each change, for ever. A slow listener skips to the newest and delays no other."""
        changed, joined = asyncio.Event(), self._polls
        self._listeners.add(changed)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll())
        try:
            while self._polls < joined + 2:  # an earlier poll may not know its token or cluster yet
                await asyncio.sleep(POLL_S)
            while True:
                changed.clear()
                await tell(self._snapshot)
                await changed.wait()
        finally:
            self._listeners.discard(changed)

    async def _poll(self) -> None:
        while self._listeners:
            try:
                snapshot = await query(_read)
            except Error as error:
                log.warning("the database is away: %s", error)
                await asyncio.sleep(1)
                continue
            self._polls += 1
            if snapshot != self._snapshot:
                self._snapshot = snapshot
                for changed in self._listeners:
                    changed.set()
            await asyncio.sleep(POLL_S)


def _read() -> Snapshot:
    policy, plan = (
        Subquery(model.objects.filter(cluster=OuterRef("pk")).values("number")[:1])
        for model in (Revision, StoredPlan)
    )
    found = Cluster.objects.values_list(
        "pk", "revision", policy, plan, "storedclusterstate__sequence", "commands"
    )
    return Snapshot(
        {row[0]: Versions(*row[1:]) for row in found}, frozenset(tokens.valid().values_list("pk", flat=True))
    )


feed = Feed()
