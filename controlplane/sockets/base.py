"""Both sockets follow the feed, and survive a peer or a database that has gone, in the same way."""

import asyncio
from contextlib import suppress
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.core.exceptions import ObjectDoesNotExist
from django.db import Error as DatabaseError

from controlplane.sockets.feed import FeedSnapshot, change_feed

TRY_AGAIN_LATER = 1013
"""This WebSocket close code tells the peer to reconnect."""
_PEER_HAS_GONE = (OSError, RuntimeError)


class Socket(AsyncWebsocketConsumer):
    """This base class refuses every connection, so it also serves the paths that have no socket."""

    closed = False
    _feed_task: asyncio.Task[None] | None = None

    async def dispatch(self, message: Any) -> None:
        # Channels' own dispatch visits Django's thread for each message, to close connections never opened.
        handler = getattr(self, message["type"].replace(".", "_"))
        try:
            await handler(message)
        except DatabaseError:
            await self.close(TRY_AGAIN_LATER)

    async def connect(self) -> None:
        await self.close()

    def header(self, name: bytes) -> str:
        return dict(self.scope["headers"]).get(name, b"").decode("latin-1")

    def follow_feed(self) -> None:
        """Have `on_change` called soon, and again at each change, until the socket disconnects."""
        self._feed_task = asyncio.create_task(self._follow_feed())

    async def _follow_feed(self) -> None:
        with suppress(DatabaseError, ObjectDoesNotExist):
            await change_feed.follow(self.on_change)
        await self.close(TRY_AGAIN_LATER)

    async def on_change(self, snapshot: FeedSnapshot) -> None:
        """Act on a change to any cluster or token. The change may not concern this socket."""

    async def send_if_open(self, text: str) -> None:
        if not self.closed:
            with suppress(*_PEER_HAS_GONE):
                await self.send(text)

    async def close(self, code: int | bool | None = None, reason: str | None = None) -> None:
        if not self.closed:
            self.closed = True
            with suppress(*_PEER_HAS_GONE):
                await super().close(code, reason)

    async def disconnect(self, code: int) -> None:
        self.closed = True
        if self._feed_task:
            self._feed_task.cancel()
