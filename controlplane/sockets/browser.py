"""The browser's socket pushes a message whenever anything about one cluster changes."""

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from controlplane.access.sessions import signed_in_actor
from controlplane.clusters import services as clusters
from controlplane.errors import Refusal
from controlplane.sockets.base import Socket
from controlplane.sockets.database import query
from controlplane.sockets.feed import ClusterVersions, FeedSnapshot

REAUTHORISE_AFTER_S = 2
PUSH_AGAIN_AFTER_S = 4
"""Ticks that have stopped change no version, and the page must still be told of them."""


class BrowserSocket(Socket):
    _sent_versions: ClusterVersions | None = None
    _sent_at = 0.0

    def __init__(self, render: Callable[[int, ClusterVersions], str]) -> None:
        """`render` makes the message from the cluster's id and versions."""
        super().__init__()
        self._render = render

    async def connect(self) -> None:
        # A session cookie travels with any site's request, so only this site's own pages may connect.
        is_same_origin = urlsplit(self.header(b"origin")).netloc == self.header(b"host")
        if is_same_origin and await query(self._authorise):
            await self.accept()
            self.follow_feed(at_least_every_s=PUSH_AGAIN_AFTER_S)
        else:
            await self.close()

    def _authorise(self) -> bool:
        """Check the session afresh, so that signing out or losing a role ends the stream."""
        scope: Any = self.scope
        actor = signed_in_actor(scope["cookies"])
        if actor is None:
            return False
        try:
            cluster = clusters.get(actor, scope["url_route"]["kwargs"]["name"])
        except Refusal:
            return False
        self._cluster_id = cluster.pk
        self._authorised_at = time.monotonic()
        return True

    async def _is_still_authorised(self) -> bool:
        if time.monotonic() <= self._authorised_at + REAUTHORISE_AFTER_S:
            return True
        return await query(self._authorise)

    async def on_change(self, snapshot: FeedSnapshot) -> None:
        versions = snapshot.clusters.get(self._cluster_id)
        if versions is None or not await self._is_still_authorised():
            await self.close()
        elif versions != self._sent_versions or time.monotonic() >= self._sent_at + PUSH_AGAIN_AFTER_S:
            self._sent_at = time.monotonic()
            await self.send_if_open(await query(self._render, self._cluster_id, versions))
            self._sent_versions = versions
