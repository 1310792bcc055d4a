"""A small HTTP/1.1 client with kept-alive connections, on the parser that uvicorn uses.

The gateway makes two or more calls for each request. With aiohttp's client those took longer than all the
rest of its work. This one has no redirects, cookies, proxies or compression, and never copies a long body.
"""

import asyncio
import time
from base64 import b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, cast
from urllib.parse import unquote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from twin.specs.topology import server_root

Piece = bytes | memoryview
CONNECT_TIMEOUT_S = 5
KEEP_ALIVE_S = 4
"""Both vLLM and SGLang close a connection that has been idle for 5 s."""
MAX_PAGE_BYTES = 2**26
MAX_UNREAD_BYTES = 2**17
"""A connection is read no further while this much of its response waits to be taken."""


class ConnectError(Exception):
    """No connection could be made."""


class BrokenResponseError(Exception):
    """The connection ended before the response did, or the response was not HTTP."""


class Page(NamedTuple):
    status: int
    body: bytearray


class _Origin(NamedTuple):
    host: str
    port: int
    uses_tls: bool
    path_prefix: str
    header_lines: str


@lru_cache(maxsize=2**15)
def _origin_of(url: str) -> _Origin:
    parts = urlsplit(url)
    uses_tls = parts.scheme == "https"
    _, _, host_and_port = parts.netloc.rpartition("@")
    header_lines = f"Host: {host_and_port}\r\n"
    if parts.username:
        credentials = unquote(f"{parts.username}:{parts.password or ''}")
        header_lines += f"Authorization: Basic {b64encode(credentials.encode()).decode()}\r\n"
    port = parts.port or (443 if uses_tls else 80)
    path_prefix = server_root(parts.path)
    return _Origin(str(parts.hostname), port, uses_tls, path_prefix, header_lines)


class Response:
    """A response arrives bit by bit. Its caller must `close` it, however it ends."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.status = 0
        """The status is 0 until the headers have arrived."""
        self.headers: dict[bytes, bytes] = {}
        self.is_complete = False
        self._transport = transport
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._error: Exception | None = None
        self._reader: asyncio.Future[None] | None = None

    async def wait_for_headers(self) -> None:
        while not self.status:
            await self._wait()

    async def read_some(self) -> bytes:
        """Return the next bytes of the body, or none at its end."""
        while not (self._unread or self.is_complete):
            await self._wait()
        data = b"".join(self._unread)
        if self._unread_bytes > MAX_UNREAD_BYTES and not (self.is_complete or self._transport.is_closing()):
            self._transport.resume_reading()
        self._unread.clear()
        self._unread_bytes = 0
        return data

    async def read(self, most_bytes: int) -> bytearray:
        """Return the body. If it is longer than `most_bytes`, return only a little more than that."""
        body = bytearray()
        while len(body) <= most_bytes and (data := await self.read_some()):
            body += data
        return body

    def close(self) -> None:
        """Drop the connection of an unfinished response, which tells an engine to abort the request."""
        if not self.is_complete:
            self._transport.abort()

    def fail(self, error: Exception) -> None:
        """Have the reader get this error once it has taken what has arrived."""
        self._error = self._error or error
        self.wake_reader()

    def add(self, data: bytes) -> None:
        self._unread.append(data)
        self._unread_bytes += len(data)
        if self._unread_bytes > MAX_UNREAD_BYTES:
            self._transport.pause_reading()

    def wake_reader(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._reader = asyncio.get_running_loop().create_future()
        await self._reader


class _Connection(asyncio.Protocol):
    """The parser calls the `on_` methods. A connection makes itself idle when its response is complete."""

    _transport: asyncio.Transport
    _response: Response

    def __init__(self, idle_since: "dict[_Connection, float]") -> None:
        self._idle_since = idle_since
        self._parser = HttpResponseParser(self)
        self._is_busy = False

    def send(self, pieces: Sequence[Piece]) -> Response:
        self._is_busy = True
        self._response = Response(self._transport)
        self._transport.writelines(pieces)
        return self._response

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._is_busy:
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._response.fail(BrokenResponseError())
            self.close()
        self._response.wake_reader()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_since.pop(self, None)
        if not self._is_busy:
            return
        response = self._response
        states_its_end = b"content-length" in response.headers or b"transfer-encoding" in response.headers
        if response.status and not states_its_end and exc is None:
            response.is_complete = True
        response.fail(BrokenResponseError())

    def on_header(self, name: bytes, value: bytes) -> None:
        self._response.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._response.status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self._response.add(data)

    def on_message_complete(self) -> None:
        self._response.is_complete = True
        self._is_busy = False
        # A server may answer, as with 413, before it has been sent the whole request.
        if self._parser.should_keep_alive() and not self._transport.get_write_buffer_size():
            self._transport.resume_reading()
            self._idle_since[self] = time.monotonic()
        else:
            self.close()


class HttpClient:
    def __init__(self, headers: Mapping[str, str]) -> None:
        """Every request carries these headers."""
        self._header_lines = _lines_of(headers)
        self._idle_since = defaultdict[str, dict[_Connection, float]](dict)

    async def send(
        self, method: str, url: str, path: str, headers: Mapping[str, str], body: Sequence[Piece] = ()
    ) -> Response:
        """Send a request to the server at `url`. The caller must have checked the path and the headers."""
        connection = self._take_idle(url) or await self._connect(url)
        origin = _origin_of(url)
        head = (
            f"{method} {origin.path_prefix}{path} HTTP/1.1\r\n{origin.header_lines}{self._header_lines}"
            f"{_lines_of(headers)}Content-Length: {sum(map(len, body))}\r\n\r\n"
        )
        return connection.send([head.encode(errors="surrogateescape"), *body])

    async def fetch(self, method: str, url: str, path: str, timeout_s: float | None) -> Page | None:
        """Send a request with no body. Return the answer, or None if none comes in time."""
        response = None
        try:
            async with asyncio.timeout(timeout_s):
                response = await self.send(method, url, path, {})
                body = await response.read(MAX_PAGE_BYTES)
                return Page(response.status, body)
        except (ConnectError, BrokenResponseError, TimeoutError):
            return None
        finally:
            if response:
                response.close()

    def _take_idle(self, url: str) -> _Connection | None:
        idle_since = self._idle_since[url]
        while idle_since:
            connection, since = idle_since.popitem()
            if time.monotonic() < since + KEEP_ALIVE_S and not connection.is_closing():
                return connection
            connection.close()
        return None

    async def _connect(self, url: str) -> _Connection:
        loop = asyncio.get_running_loop()
        try:
            origin = _origin_of(url)
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                _, connection = await loop.create_connection(
                    lambda: _Connection(self._idle_since[url]),
                    origin.host,
                    origin.port,
                    ssl=origin.uses_tls or None,
                )
        except (OSError, ValueError) as error:
            raise ConnectError from error
        if connection.is_closing():
            raise ConnectError
        return connection


def _lines_of(headers: Mapping[str, str]) -> str:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
