"""What both sockets do alike."""

import asyncio
from contextlib import suppress
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.core.exceptions import ObjectDoesNotExist
from django.db import Error

from controlplane.sockets.feed import Snapshot, feed

TRY_AGAIN_LATER = 1013


class Socket(AsyncWebsocketConsumer):
    """By itself it refuses every connection."""

    closed = False
    _following: asyncio.Task[None] | None = None

    async def dispatch(self, message: Any) -> None:
        """Channels would go to Django's thread for every message, to close connections never opened."""
        try:
            await getattr(self, message["type"].replace(".", "_"))(message)
        except Error:
            await self.close(TRY_AGAIN_LATER)

    async def connect(self) -> None:
        await self.close()

    def header(self, name: bytes) -> str:
        return dict(self.scope["headers"]).get(name, b"").decode("latin-1")

    def follow_feed(self) -> None:
        async def follow() -> None:
            with suppress(Error, ObjectDoesNotExist):
                await feed.follow(self.changed)
            await self.close(TRY_AGAIN_LATER)

        self._following = asyncio.create_task(follow())

    async def changed(self, snapshot: Snapshot) -> None:
        """Something in the database has changed."""

    async def say(self, text: str) -> None:
        if not self.closed:
            with suppress(OSError, RuntimeError):  # the peer has just gone
                await self.send(text)

    async def close(self, code: int | bool | None = None, reason: str | None = None) -> None:
        if not self.closed:
            self.closed = True
            with suppress(OSError, RuntimeError):
                await super().close(code, reason)

    async def disconnect(self, code: int) -> None:
        self.closed = True
        if self._following:
            self._following.cancel()
