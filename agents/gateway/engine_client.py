"""Calls to engines. However a call fails, it raises an `EngineFailure` or a `Rejection`."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit

from agents.gateway.bodies import JSON_TYPE, Json, encode, object_in
from agents.gateway.engine_errors import error_of_status
from agents.gateway.errors import RETRY_AFTER_S, EngineFailure, FailureKind, NoConnection, Rejection
from agents.gateway.events import EVENT_END
from agents.gateway.http_client import BrokenResponseError, ConnectError, HttpClient, Piece, Response
from agents.serving import bearer
from twin.scheduling.engine_map import MappedEngine
from twin.specs.topology import InstanceSpec

PROBE_TIMEOUT_S = 5
MAX_ERROR_BYTES = 2**16
MAX_REPLY_BYTES = 256 * 2**20
LINGER_S = 1


class EngineCall:
    """A request has been sent to an engine. Use the call in a `with` block, whose end also ends the call."""

    def __init__(self, engine: MappedEngine, response: Response, open_calls: set["EngineCall"]) -> None:
        self.engine = engine
        self._response = response
        self._open_calls = open_calls
        self._unfinished_event = b""
        self._has_all_it_needs = False

    def __enter__(self) -> Self:
        self._open_calls.add(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._open_calls.remove(self)
        if self._has_all_it_needs and not self._response.is_complete:
            # The response's end is on its way, after which the connection can be used again.
            asyncio.get_running_loop().call_later(LINGER_S, self._response.close)
        else:
            self._response.close()
        if isinstance(error, BrokenResponseError):
            raise EngineFailure(self.engine.instance, "lost its connection to the gateway") from None

    def abandon(self) -> None:
        """End the wait on an engine that will not answer."""
        self._response.fail(EngineFailure(self.engine.instance, "has stopped answering", FailureKind.DOWN))

    async def wait_for_success(self) -> None:
        response = self._response
        await response.wait_for_headers()
        if response.status == HTTPStatus.OK:
            return
        body = await response.read(MAX_ERROR_BYTES)
        reply = object_in(body) or {"message": body.decode(errors="replace")}
        retry_after = response.headers.get(b"retry-after", b"")
        seconds = retry_after.decode() if retry_after.isdigit() else RETRY_AFTER_S
        raise error_of_status(self.engine.instance, response.status, reply, seconds)

    async def json(self) -> Json:
        await self.wait_for_success()
        body = await self._response.read(MAX_REPLY_BYTES)
        if len(body) > MAX_REPLY_BYTES:
            raise Rejection(400, f"the answer is over {MAX_REPLY_BYTES // 2**20} MiB; ask for less")
        reply = object_in(body)
        if reply is None:
            raise EngineFailure(self.engine.instance, "answered with no JSON object")
        return reply

    async def next_events(self) -> bytes:
        """Return one or more whole server-sent events. A stream must not end before its last event."""
        while data := await self._response.read_some():
            received = self._unfinished_event + data.replace(b"\r", b"")
            finished, end, self._unfinished_event = received.rpartition(EVENT_END)
            if end:
                return finished + end
        raise EngineFailure(self.engine.instance, "ended its stream early")

    def saw_last_event(self) -> None:
        self._has_all_it_needs = True


class EngineClient:
    """One of these makes the calls to one cluster's engines."""

    def __init__(self, key: str) -> None:
        self.open_calls = set[EngineCall]()
        """A call's instance may since have been removed from the cluster, or given another address."""
        self._http = HttpClient({"Content-Type": JSON_TYPE} | bearer(key))

    async def call(
        self,
        engine: MappedEngine,
        path: str,
        headers: dict[str, str],
        body: Sequence[Piece],
        method: str = "POST",
        is_watched: bool = True,
    ) -> EngineCall:
        """Send a request. If it is watched, its engine is checked for a stall, which ends the call."""
        try:
            response = await self._http.send(method, str(engine.instance.url), path, headers, body)
        except ConnectError:
            raise NoConnection(engine.instance) from None
        return EngineCall(engine, response, self.open_calls if is_watched else set())

    async def ask(self, engine: MappedEngine, path: str, body: Json, is_watched: bool = True) -> Json:
        """Return the engine's reply to a request of the gateway's own."""
        headers = rank_header(engine)
        with await self.call(engine, path, headers, [encode(body)], is_watched=is_watched) as call:
            return await call.json()

    async def status_of(
        self, instance: InstanceSpec, path: str, timeout_s: float | None = PROBE_TIMEOUT_S
    ) -> int | None:
        """Return the status of a page, or None if the instance does not answer in time."""
        page = await self._http.fetch("GET", str(instance.url), path, timeout_s)
        return page.status if page else None

    async def get_text(self, instance: InstanceSpec, path: str) -> str | None:
        """Return the page, or None unless the instance serves it promptly."""
        page = await self._http.fetch("GET", str(instance.url), path, PROBE_TIMEOUT_S)
        return page.body.decode(errors="replace") if page and page.status == HTTPStatus.OK else None


def rank_header(engine: MappedEngine) -> dict[str, str]:
    """Return the header by which an engine is told the data-parallel rank, if the instance has several."""
    return {"X-data-parallel-rank": str(engine.rank)} if engine.instance.dp > 1 else {}


def host_of(instance: InstanceSpec) -> str:
    """Return the host in the instance's URL, as it is written before a port."""
    host = str(urlsplit(str(instance.url)).hostname)
    return f"[{host}]" if ":" in host else host
