"""The seam between an emulated engine and one of its APIs."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

import orjson
from aiohttp import web

from agents.emulator.answer import Piece
from agents.emulator.refusal import RefusalError
from agents.emulator.request import Completion, Json


class Api(ABC):
    """An API reads requests and writes answers. It knows nothing of ranks, queues or KV.

    The engine does its work while the API iterates over `pieces`, and may raise a `RefusalError` from there.
    """

    def __init__(self, model: str) -> None:
        self.model = model

    @abstractmethod
    def parse(self, request: web.Request, body: Json) -> Completion:
        """Read a request. A body of the wrong shape may raise whatever Python raises for it."""

    @abstractmethod
    async def whole(self, completion: Completion, pieces: AsyncIterator[Piece]) -> Json:
        """Return the unstreamed answer."""

    @abstractmethod
    def events(self, completion: Completion, pieces: AsyncIterator[Piece]) -> AsyncGenerator[bytes, None]:
        """Yield the stream's events. A refusal that is raised before the first becomes an HTTP error."""

    @abstractmethod
    def error_response(self, refusal: RefusalError) -> web.Response:
        """Return the refusal as an HTTP error."""

    async def answer(
        self, request: web.Request, completion: Completion, pieces: AsyncIterator[Piece]
    ) -> web.StreamResponse:
        if not completion.is_streamed:
            reply = await self.whole(completion, pieces)
            return json_response(reply | completion.reply_fields)
        async with aclosing(self.events(completion, pieces)) as events:
            return await _stream(request, events)


async def _stream(request: web.Request, events: AsyncIterator[bytes]) -> web.StreamResponse:
    first_event = await anext(events)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):  # The client has hung up.
        await response.prepare(request)
        await response.write(first_event)
        try:
            async for event in events:
                await response.write(event)
        except RefusalError:
            # This API has no event for the error, so the stream breaks off.
            if request.transport:
                request.transport.close()
    return response


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def data_event(fields: Json) -> bytes:
    return b"data: %s\n\n" % orjson.dumps(fields)


def named_event(kind: str, fields: Json) -> bytes:
    return b"event: %s\n%s" % (kind.encode(), data_event({"type": kind} | fields))
