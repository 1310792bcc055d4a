"""The feed polls the database once for a whole web process, and tells each socket when something changes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from django.db import Error as DatabaseError
from django.db.models import OuterRef, Subquery

from controlplane.clusters.models import Cluster
from controlplane.policies.models import Revision
from controlplane.scheduler.models import StoredPlan
from controlplane.sockets.database import query
from controlplane.tokens import services as tokens

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.1
RETRY_INTERVAL_S = 1
POLLS_BEFORE_FIRST_SNAPSHOT = 2
"""The poll under way when a listener joins may have started before its token or its cluster was created."""


class ClusterVersions(NamedTuple):
    """A cluster's version numbers only grow. Row ids would not do: PostgreSQL commits them out of order."""

    topology: int
    policy: int
    plan: int | None
    tick: int | None
    commands: int


class FeedSnapshot(NamedTuple):
    clusters: dict[int, ClusterVersions]
    valid_token_ids: frozenset[int]


class ChangeFeed:
    def __init__(self) -> None:
        self._listeners: set[asyncio.Event] = set()
        self._poller: asyncio.Task[None] | None = None
        self._snapshot = FeedSnapshot({}, frozenset())
        self._polls = 0

    async def follow(self, on_change: Callable[[FeedSnapshot], Awaitable[None]]) -> None:
        """Call `on_change` at each change, for ever. A slow listener skips changes, and delays no other."""
        changed = asyncio.Event()
        first_usable_poll = self._polls + POLLS_BEFORE_FIRST_SNAPSHOT
        self._listeners.add(changed)
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            while self._polls < first_usable_poll:
                await asyncio.sleep(POLL_INTERVAL_S)
            while True:
                changed.clear()
                await on_change(self._snapshot)
                await changed.wait()
        finally:
            self._listeners.discard(changed)

    async def _poll(self) -> None:
        while self._listeners:
            try:
                snapshot = await query(_read_snapshot)
            except DatabaseError as error:
                log.warning("the database does not answer: %s", error)
                await asyncio.sleep(RETRY_INTERVAL_S)
                continue
            self._polls += 1
            if snapshot != self._snapshot:
                self._snapshot = snapshot
                for changed in self._listeners:
                    changed.set()
            await asyncio.sleep(POLL_INTERVAL_S)


def _read_snapshot() -> FeedSnapshot:
    latest_policy = Subquery(Revision.objects.filter(cluster=OuterRef("pk")).values("number")[:1])
    latest_plan = Subquery(StoredPlan.objects.filter(cluster=OuterRef("pk")).values("number")[:1])
    rows = Cluster.objects.values_list(
        "pk", "revision", latest_policy, latest_plan, "storedclusterstate__sequence", "commands"
    )
    clusters = {
        cluster_id: ClusterVersions(topology, policy, plan, tick, commands)
        for cluster_id, topology, policy, plan, tick, commands in rows
    }
    return FeedSnapshot(clusters, frozenset(tokens.valid().values_list("pk", flat=True)))


change_feed = ChangeFeed()
