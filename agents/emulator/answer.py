"""Writes an emulated engine's answer in OpenAI's format, streamed or whole."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from uuid import uuid4

import orjson
from aiohttp import web

from agents.emulator.request import Completion, Json

TOKEN = "tok "
FINISH_REASON = "length"


class AnswerWriter:
    """Each method takes the number of tokens that each decode step adds. Every choice says the same."""

    def __init__(self, completion: Completion, model: str) -> None:
        self._completion = completion
        id_prefix = "chatcmpl" if completion.is_chat else "cmpl"
        self._header = {"id": f"{id_prefix}-{uuid4().hex}", "created": int(time.time()), "model": model}

    async def whole(self, steps: AsyncIterator[int]) -> web.Response:
        text = "".join([TOKEN * tokens async for tokens in steps])
        is_chat = self._completion.is_chat
        content: Json = {"message": {"role": "assistant", "content": text}} if is_chat else {"text": text}
        reply = {
            "object": "chat.completion" if is_chat else "text_completion",
            "usage": self._usage(),
            "choices": [_choice(index, content, FINISH_REASON) for index in range(self._completion.choices)],
        }
        body = orjson.dumps(self._header | reply | self._completion.reply_fields)
        return web.Response(body=body, content_type="application/json")

    async def stream(
        self, request: web.Request, steps: AsyncIterator[int], finishes_with_last_token: bool
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):  # The client has hung up.
            await response.prepare(request)
            await self._stream_tokens(response, steps, finishes_with_last_token)
            stream_options = self._completion.body.get("stream_options") or {}
            if stream_options.get("include_usage"):
                await self._send_event(response, {"choices": [], "usage": self._usage()})
            await response.write(b"data: [DONE]\n\n")
        return response

    async def _stream_tokens(
        self, response: web.StreamResponse, steps: AsyncIterator[int], finishes_with_last_token: bool
    ) -> None:
        sent_tokens = 0
        async for tokens in steps:
            if self._completion.is_chat and not sent_tokens:
                await self._send_choices(response, {"delta": {"role": "assistant", "content": ""}}, None)
            sent_tokens += tokens
            finishes = finishes_with_last_token and sent_tokens == self._completion.output_tokens
            await self._send_choices(
                response, self._delta(TOKEN * tokens), FINISH_REASON if finishes else None
            )
        if not finishes_with_last_token:
            await self._send_choices(response, self._delta(""), FINISH_REASON)

    async def _send_choices(
        self, response: web.StreamResponse, content: Json, finish_reason: str | None
    ) -> None:
        for index in range(self._completion.choices):
            await self._send_event(response, {"choices": [_choice(index, content, finish_reason)]})

    async def _send_event(self, response: web.StreamResponse, fields: Json) -> None:
        kind = "chat.completion.chunk" if self._completion.is_chat else "text_completion"
        await response.write(b"data: %s\n\n" % orjson.dumps(self._header | {"object": kind} | fields))

    def _delta(self, text: str) -> Json:
        return {"delta": {"content": text}} if self._completion.is_chat else {"text": text}

    def _usage(self) -> Json:
        completion = self._completion
        completion_tokens = completion.output_tokens * completion.choices
        return {
            "prompt_tokens": completion.prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": completion.prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": completion.cached_tokens},
        }


def _choice(index: int, content: Json, finish_reason: str | None) -> Json:
    return {"index": index, "finish_reason": finish_reason} | content
