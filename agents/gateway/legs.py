"""One HTTP request to one engine, with every way that it can fail turned into one of two."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

import orjson
from aiohttp import ClientConnectorError, ClientError, ClientResponse, ClientSession, ClientTimeout

from agents.gateway.bodies import Json
from agents.gateway.errors import EngineFailure, Rejection
from twin.scheduling.engine_map import MappedEngine
from twin.specs.topology import InstanceSpec

PROBE_TIMEOUT = ClientTimeout(total=5)
KEY_REFUSED = "refuses the gateway's key, so set TWINPATH_ENGINE_KEY to its --api-key"


class Usage(NamedTuple):
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None

    @classmethod
    def of(cls, reply: Any) -> "Usage":
        usage = _within(reply, "usage")
        cached = _within(_within(reply, "kv_transfer_params"), "remote_prefill_cached_tokens")
        cached = (
            _within(_within(usage, "prompt_tokens_details"), "cached_tokens") if cached is None else cached
        )
        figures = _within(usage, "prompt_tokens"), cached, _within(usage, "completion_tokens")
        return cls(*(each if type(each) is int and 0 <= each < 10**8 else None for each in figures))


def _within(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


class Leg(NamedTuple):
    instance: InstanceSpec
    response: ClientResponse

    async def json(self) -> Json:
        with _blaming(self.instance):
            reply = orjson.loads(await self.response.read())
        if not isinstance(reply, dict):
            raise EngineFailure(self.instance.name, "answered with no JSON object")
        return reply

    async def events(self) -> AsyncIterator[bytes]:
        """Runs of whole server-sent events, as they arrive."""
        pending = b""
        with _blaming(self.instance):
            async for data in self.response.content.iter_any():
                whole, end, pending = (pending + data.replace(b"\r", b"")).rpartition(b"\n\n")
                if end:
                    yield whole + end


@asynccontextmanager
async def post(
    session: ClientSession, instance: InstanceSpec, path: str, body: Json, headers: dict[str, str]
) -> AsyncIterator[Leg]:
    """Leaving early closes the connection, which is how both engines are told to abort."""
    with _blaming(instance):
        response = await session.post(
            url_of(instance, path), data=orjson.dumps(body), headers=headers, allow_redirects=False
        )
    try:
        if response.status != 200:
            with _blaming(instance):
                text = await response.content.read(2**16)
            if response.status in (400, 404, 413, 422):
                raise Rejection(response.status, text)
            if response.status == 401:
                raise EngineFailure(instance.name, KEY_REFUSED)
            cause = f"answered {response.status}: {text[:200].decode(errors='replace')}"
            raise EngineFailure(instance.name, cause, status=429 if response.status == 429 else 502)
        yield Leg(instance, response)
    finally:
        response.release()


async def get_text(session: ClientSession, instance: InstanceSpec, path: str) -> str | None:
    """Return the page, or None unless the instance serves it promptly."""
    with suppress(ClientError, TimeoutError):
        async with session.get(url_of(instance, path), timeout=PROBE_TIMEOUT, allow_redirects=False) as page:
            if page.status == 200:
                return await page.text(errors="replace")
    return None


def rank_header(engine: MappedEngine) -> dict[str, str]:
    """Return the header by which vLLM is told the data-parallel rank, if the instance has several."""
    return {"X-data-parallel-rank": str(engine.rank)} if engine.instance.dp > 1 else {}


def url_of(instance: InstanceSpec, path: str) -> str:
    return str(instance.url).rstrip("/").removesuffix("/v1") + path


@contextmanager
def _blaming(instance: InstanceSpec) -> Iterator[None]:
    try:
        yield
    except ClientConnectorError:
        raise EngineFailure(instance.name, "accepts no connection", dead=True) from None
    except ClientError:
        raise EngineFailure(instance.name, "lost its connection to the gateway") from None
    except orjson.JSONDecodeError:
        raise EngineFailure(instance.name, "answered with invalid JSON") from None


def parsed_events(events: bytes) -> Iterator[Json]:
    """Those that hold a JSON object."""
    for line in events.split(b"\n"):
        if line.startswith(b"data:") and line[5:].lstrip().startswith(b"{"):
            with suppress(orjson.JSONDecodeError):
                yield orjson.loads(line[5:])


def as_event(value: Json) -> bytes:
    return b"data: %s\n\n" % orjson.dumps(value)
