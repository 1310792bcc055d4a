"""The bytes of one HTTP request and its response. A client that stops sending or reading is cut off."""

import asyncio
import logging
import re
import secrets
import time
from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError

from agents.gateway.bodies import JSON_TYPE, Body, Json, encode
from agents.gateway.errors import Rejection
from agents.gateway.front.access import Client
from agents.gateway.front.budget import ByteBudget

log = logging.getLogger(__name__)
SLICE_BYTES = 2**15
"""A write of this size cannot fill an empty buffer, so it needs no timer."""
CLIENT_LEFT = 499
"""A request whose client hung up is counted with this status, as in nginx."""
_USABLE_ID = re.compile(r"[ -~]{1,200}")
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
_RETRYABLE_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


class Exchange:
    client: Client
    """The client is set once its key has been checked."""

    def __init__(self, request: web.Request, budget: ByteBudget, timeout_s: float) -> None:
        self.request = request
        self.arrived_at = time.monotonic()
        self.client_id = request.headers.get("X-Request-Id") or None
        self._has_usable_id = self.client_id is not None and _USABLE_ID.fullmatch(self.client_id) is not None
        self.id = self.client_id if self.client_id and self._has_usable_id else secrets.token_hex(16)
        self.stream: web.StreamResponse | None = None
        """A stream begins with its first event. Until then, a failure can be retried or given its status."""
        self.cluster_name = ""
        self.class_name = ""
        self.status = CLIENT_LEFT
        self._budget = budget
        self._timeout_s = timeout_s
        self._held_bytes = 0

    async def read_body(self) -> Body:
        """Bytes count against the budget as they come, so a mere Content-Length takes nothing from others."""
        if self.client_id and not self._has_usable_id:
            raise Rejection(400, "X-Request-Id may have at most 200 characters, all of them printable ASCII")
        self._budget.require_room(self.request.content_length or 0, already_held_bytes=0)
        content = self.request.content
        data = bytearray()
        try:
            while not content.at_eof():
                piece = content.read_nowait() or await self._read_more()
                self._budget.require_room(len(data) + len(piece), already_held_bytes=len(data))
                self._hold(len(piece))
                data += piece
        except (web.RequestPayloadError, HttpProcessingError):
            content.feed_eof()  # Otherwise aiohttp would try to read the rest, and log the same error.
            raise Rejection(400, "the body does not match its Content-Encoding or its length") from None
        self.arrived_at = time.monotonic()
        return Body.parse(data)

    def release(self) -> None:
        """Give back all that the request holds of the budget."""
        self._hold(-self._held_bytes)

    async def reply(self, value: Json, status: int = HTTPStatus.OK) -> web.StreamResponse:
        data = encode(value)
        headers = {"Content-Type": JSON_TYPE} | self._id_headers()
        if len(data) <= SLICE_BYTES:
            self.status = status
            return web.Response(body=data, status=status, headers=headers)
        value.clear()  # Parsed, a reply takes many times its bytes, and a slow client would keep it.
        self._hold(len(data))
        response = web.StreamResponse(status=status, headers=headers)
        response.content_length = len(data)
        await response.prepare(self.request)
        await self._write(response, data)
        self.status = status
        return response

    def refuse(self, rejection: Rejection, error: Json) -> web.Response:
        self.status = rejection.status
        headers = {"Content-Type": JSON_TYPE} | self._id_headers()
        if rejection.status in _RETRYABLE_STATUSES:
            headers["Retry-After"] = rejection.retry_after
        response = web.Response(body=encode(error), status=rejection.status, headers=headers)
        if self.request.content.exception():
            response.force_close()
        return response

    async def send(self, events: bytes) -> None:
        if self.stream is None:
            self.stream = web.StreamResponse(headers=_STREAM_HEADERS | self._id_headers())
            await self.stream.prepare(self.request)
        await self._write(self.stream, events)

    async def end_stream(self, events: bytes, status: int = HTTPStatus.OK) -> web.StreamResponse:
        await self.send(events)
        self.status = status
        assert self.stream is not None
        return self.stream

    def _id_headers(self) -> dict[str, str]:
        return {"X-Request-Id": self.id, "Request-Id": self.id}  # Anthropic's clients read the second.

    def _hold(self, size_bytes: int) -> None:
        self._held_bytes += size_bytes
        self._budget.held_bytes += size_bytes

    async def _read_more(self) -> bytes:
        try:
            async with asyncio.timeout(self._timeout_s):
                return await self.request.content.readany()
        except TimeoutError:
            raise Rejection(408, f"no more of the body came in {self._timeout_s:g} s") from None

    async def _write(self, response: web.StreamResponse, data: bytes) -> None:
        transport = self.request.transport
        if transport is None:
            raise ConnectionResetError
        if len(data) <= SLICE_BYTES and not transport.get_write_buffer_size():
            await response.write(data)
            return
        try:
            for start in range(0, len(data), SLICE_BYTES):
                async with asyncio.timeout(self._timeout_s):
                    await response.write(data[start : start + SLICE_BYTES])
        except TimeoutError:
            log.warning(
                "request %s is cut off: its client has read nothing in %g s", self.id, self._timeout_s
            )
            transport.abort()
            raise ConnectionResetError from None
