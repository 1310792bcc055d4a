"""The feed polls the database once for a whole web process, and tells each socket when something changes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from django.db import connection
from django.db.models import OuterRef, Subquery

from controlplane.clusters.models import Cluster
from controlplane.policies.models import Revision
from controlplane.scheduler.models import StoredPlan
from controlplane.sockets.database import query
from controlplane.tokens import services as tokens

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.2
RETRY_INTERVAL_S = 1
POLLS_BETWEEN_TOKEN_READS = 5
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

    def without_ticks(self) -> "FeedSnapshot":
        clusters = {pk: versions._replace(tick=None) for pk, versions in self.clusters.items()}
        return FeedSnapshot(clusters, self.valid_token_ids)


class ChangeFeed:
    def __init__(self) -> None:
        self._listeners: dict[asyncio.Event, bool] = {}
        """Each listener has its event here, with whether a tick is a change to it."""
        self._poller: asyncio.Task[None] | None = None
        self._snapshot = FeedSnapshot({}, frozenset())
        self._polls = 0
        self._tokens_due_at_poll = 0

    async def follow(
        self,
        on_change: Callable[[FeedSnapshot], Awaitable[None]],
        with_ticks: bool = True,
        at_least_every_s: float | None = None,
    ) -> None:
        """Call `on_change` at each change, for ever. A slow listener skips changes, and delays no other."""
        changed = asyncio.Event()
        first_usable_poll = self._polls + POLLS_BEFORE_FIRST_SNAPSHOT
        self._listeners[changed] = with_ticks
        self._tokens_due_at_poll = 0
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            while self._polls < first_usable_poll:
                await asyncio.sleep(POLL_INTERVAL_S)
            while True:
                changed.clear()
                await on_change(self._snapshot)
                with suppress(TimeoutError):
                    async with asyncio.timeout(at_least_every_s):
                        await changed.wait()
        finally:
            del self._listeners[changed]

    async def _poll(self) -> None:
        while self._listeners:
            try:
                snapshot = await self._read()
            except Exception:
                self._tokens_due_at_poll = 0
                log.warning("the database cannot be polled for changes", exc_info=True)
                await asyncio.sleep(RETRY_INTERVAL_S)
                continue
            self._polls += 1
            if snapshot != self._snapshot:
                concerns_all = snapshot.without_ticks() != self._snapshot.without_ticks()
                self._snapshot = snapshot
                for changed, with_ticks in self._listeners.items():
                    if with_ticks or concerns_all:
                        changed.set()
            await asyncio.sleep(POLL_INTERVAL_S)

    async def _read(self) -> FeedSnapshot:
        token_ids = self._snapshot.valid_token_ids
        if self._polls >= self._tokens_due_at_poll:
            self._tokens_due_at_poll = self._polls + POLLS_BETWEEN_TOKEN_READS
            token_ids = await query(_read_token_ids)
        return FeedSnapshot(await query(_read_versions), token_ids)


def _read_token_ids() -> frozenset[int]:
    return frozenset(tokens.valid().values_list("pk", flat=True))


def _read_versions() -> dict[int, ClusterVersions]:
    with connection.cursor() as cursor:
        cursor.execute(_versions_sql())
        return {cluster_id: ClusterVersions(*versions) for cluster_id, *versions in cursor.fetchall()}


@cache
def _versions_sql() -> str:
    """The ORM takes several times as long to build this query as the database takes to run it."""
    latest_policy = Subquery(Revision.objects.filter(cluster=OuterRef("pk")).values("number")[:1])
    latest_plan = Subquery(StoredPlan.objects.filter(cluster=OuterRef("pk")).values("number")[:1])
    rows = Cluster.objects.order_by().values_list(
        "pk", "revision", latest_policy, latest_plan, "storedclusterstate__sequence", "commands"
    )
    sql, _no_parameters = rows.query.sql_with_params()
    return sql


change_feed = ChangeFeed()
