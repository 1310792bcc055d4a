"""Both sockets follow the feed, and survive a peer or a database that has gone, in the same way."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from django.core.exceptions import ObjectDoesNotExist
from django.db import Error as DatabaseError

from controlplane.outages.causes import explain
from controlplane.sockets.feed import FeedSnapshot, change_feed

log = logging.getLogger(__name__)

TRY_AGAIN_LATER = 1013
"""This WebSocket close code tells the peer to reconnect."""
_PEER_HAS_GONE = (OSError, RuntimeError)


class Socket(AsyncWebsocketConsumer):
    """This base class refuses every connection, so it also serves the paths that have no socket."""

    closed = False
    _is_accepted = False
    _feed_task: asyncio.Task[None] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        # For each message, Channels' own loop starts a task, and visits Django's thread to close connections.
        self.scope = scope
        self.base_send = send
        try:
            with suppress(StopConsumer):
                while True:
                    await self.dispatch(await receive())
        finally:
            self.closed = True
            if self._feed_task:
                self._feed_task.cancel()

    async def dispatch(self, message: Any) -> None:
        handler = getattr(self, message["type"].replace(".", "_"))
        try:
            await handler(message)
        except DatabaseError as error:
            await self._close_for_outage(error)

    async def _close_for_outage(self, error: DatabaseError) -> None:
        log.warning("a socket is closed, since its query failed", exc_info=error)
        # To close before accepting is to answer 403, which tells an agent that its token is refused for good.
        if not self._is_accepted:
            with suppress(*_PEER_HAS_GONE):
                await self.accept()
        await self.close(TRY_AGAIN_LATER, explain(error))

    async def accept(self, *arguments: Any, **options: Any) -> None:
        self._is_accepted = True
        await super().accept(*arguments, **options)

    async def connect(self) -> None:
        await self.close()

    def header(self, name: bytes) -> str:
        return dict(self.scope["headers"]).get(name, b"").decode("latin-1")

    def follow_feed(self, with_ticks: bool = True, at_least_every_s: float | None = None) -> None:
        """Have `on_change` called soon, and again at each change, until the socket disconnects."""
        self._feed_task = asyncio.create_task(self._follow_feed(with_ticks, at_least_every_s))

    async def _follow_feed(self, with_ticks: bool, at_least_every_s: float | None) -> None:
        """A socket that no longer follows the feed is closed, so that its peer connects again."""
        try:
            await change_feed.follow(self.on_change, with_ticks, at_least_every_s)
        except DatabaseError as error:
            await self._close_for_outage(error)
        except Exception as error:
            if not isinstance(error, ObjectDoesNotExist):
                log.exception("a socket is closed, since it could not pass on a change")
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
