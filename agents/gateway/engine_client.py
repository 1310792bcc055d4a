"""HTTP requests to one engine. However a POST fails, it raises an `EngineFailure` or a `Rejection`."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

import orjson
from aiohttp import ClientConnectorError, ClientError, ClientResponse, ClientSession, ClientTimeout

from agents.gateway.bodies import Json
from agents.gateway.errors import EngineFailure, Rejection
from agents.gateway.events import EVENT_END
from twin.scheduling.engine_map import MappedEngine
from twin.specs.topology import InstanceSpec

PROBE_TIMEOUT = ClientTimeout(total=5)
KEY_REFUSED = "refuses the gateway's key, so set TWINPATH_ENGINE_KEY to its --api-key"
MAX_ERROR_BYTES = 2**16
_CLIENT_FAULTS = (400, 404, 413, 422)
"""These statuses blame the request, so another engine would answer the same."""


class EngineResponse(NamedTuple):
    """An engine has answered with success, and its body is still unread."""

    instance: InstanceSpec
    response: ClientResponse

    async def json(self) -> Json:
        with _as_engine_failure(self.instance):
            reply = orjson.loads(await self.response.read())
        if not isinstance(reply, dict):
            raise EngineFailure(self.instance.name, "answered with no JSON object")
        return reply

    async def events(self) -> AsyncIterator[bytes]:
        """Yield runs of whole server-sent events, as they arrive."""
        unfinished = b""
        with _as_engine_failure(self.instance):
            async for data in self.response.content.iter_any():
                received = unfinished + data.replace(b"\r", b"")
                finished, end, unfinished = received.rpartition(EVENT_END)
                if end:
                    yield finished + end


@asynccontextmanager
async def post(
    session: ClientSession, instance: InstanceSpec, path: str, body: Json, headers: dict[str, str]
) -> AsyncIterator[EngineResponse]:
    """Yield the engine's response. Leaving early closes the connection, which tells the engine to abort."""
    with _as_engine_failure(instance):
        response = await session.post(
            _url_of(instance, path), data=orjson.dumps(body), headers=headers, allow_redirects=False
        )
    try:
        if response.status != 200:
            raise await _error_of(instance, response)
        yield EngineResponse(instance, response)
    finally:
        response.release()


async def get_text(session: ClientSession, instance: InstanceSpec, path: str) -> str | None:
    """Return the page, or None unless the instance serves it promptly."""
    with suppress(ClientError, TimeoutError):
        async with session.get(_url_of(instance, path), timeout=PROBE_TIMEOUT, allow_redirects=False) as page:
            if page.status == 200:
                return await page.text(errors="replace")
    return None


async def refuses_key(session: ClientSession, instance: InstanceSpec) -> bool:
    """Say whether the instance refuses the gateway's key. Its /health needs no key, so ask for models."""
    url = _url_of(instance, "/v1/models")
    with suppress(ClientError, TimeoutError):
        async with session.get(url, timeout=PROBE_TIMEOUT, allow_redirects=False) as response:
            return response.status == HTTPStatus.UNAUTHORIZED
    return False


def rank_header(engine: MappedEngine) -> dict[str, str]:
    """Return the header by which vLLM is told the data-parallel rank, if the instance has several."""
    return {"X-data-parallel-rank": str(engine.rank)} if engine.instance.dp > 1 else {}


def _url_of(instance: InstanceSpec, path: str) -> str:
    return str(instance.url).rstrip("/").removesuffix("/v1") + path


async def _error_of(instance: InstanceSpec, response: ClientResponse) -> Rejection | EngineFailure:
    with _as_engine_failure(instance):
        body = await response.content.read(MAX_ERROR_BYTES)
    if response.status in _CLIENT_FAULTS:
        return Rejection(response.status, body)
    if response.status == HTTPStatus.UNAUTHORIZED:
        return EngineFailure(instance.name, KEY_REFUSED)
    cause = f"answered {response.status}: {body.decode(errors='replace'):.200}"
    if response.status == HTTPStatus.TOO_MANY_REQUESTS:
        return EngineFailure(instance.name, cause, status=response.status)
    return EngineFailure(instance.name, cause)


@contextmanager
def _as_engine_failure(instance: InstanceSpec) -> Iterator[None]:
    try:
        yield
    except ClientConnectorError:
        raise EngineFailure(instance.name, "accepts no connection", dead=True) from None
    except ClientError:
        raise EngineFailure(instance.name, "lost its connection to the gateway") from None
    except orjson.JSONDecodeError:
        raise EngineFailure(instance.name, "answered with invalid JSON") from None
