"""The browser's socket: pushes a message whenever anything about one cluster changes."""

import time
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth import get_user

from controlplane.access.actors import actor_for
from controlplane.clusters import services as clusters
from controlplane.errors import Refusal
from controlplane.sockets.base import Socket
from controlplane.sockets.database import query
from controlplane.sockets.feed import Snapshot, Versions

RECHECK_S = 2


class BrowserSocket(Socket):
    _sent: Versions | None = None

    def __init__(self, render: Callable[[int, Versions], str]) -> None:
        """`render` makes the message, from the cluster's id."""
        super().__init__()
        self._render = render

    async def connect(self) -> None:
        """A session cookie travels with any page's request, so only this site's own pages may connect."""
        if urlsplit(self.header(b"origin")).netloc == self.header(b"host") and await query(self._admit):
            await self.accept()
            self.follow_feed()
        else:
            await self.close()

    def _admit(self) -> bool:
        """Reads the session afresh, so that signing out or losing a role ends the stream."""
        scope: Any = self.scope
        session = import_module(settings.SESSION_ENGINE).SessionStore(
            scope["cookies"].get(settings.SESSION_COOKIE_NAME)
        )
        request: Any = SimpleNamespace(session=session)
        try:
            self._cluster_id = clusters.get(
                actor_for(get_user(request)), scope["url_route"]["kwargs"]["name"]
            ).pk
        except Refusal:
            return False
        self._admitted_at = time.monotonic()
        return True

    async def changed(self, snapshot: Snapshot) -> None:
        versions = snapshot.clusters.get(self._cluster_id)
        if versions is None or (
            time.monotonic() > self._admitted_at + RECHECK_S and not await query(self._admit)
        ):
            await self.close()
        elif versions != self._sent:
            await self.say(await query(self._render, self._cluster_id, versions))
            self._sent = versions
