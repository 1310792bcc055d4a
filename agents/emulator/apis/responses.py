"""OpenAI's /v1/responses, with the store that `previous_response_id` needs."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from http import HTTPStatus
from itertools import count
from typing import Any, NamedTuple
from uuid import uuid4

from aiohttp import web

from agents.emulator.answer import Piece, joined, rendered_answer
from agents.emulator.apis.base import Api, json_response, named_event
from agents.emulator.apis.errors import error_fields, vllm_error
from agents.emulator.apis.responses_input import responses_conversation
from agents.emulator.apis.responses_output import Event, output_item
from agents.emulator.forced_call import forced_call
from agents.emulator.refusal import RefusalError, Stage
from agents.emulator.request import Completion, Json, output_tokens_of, priority_of
from agents.emulator.template import Message, Tool, ToolCall

MAX_STORED_RESPONSES = 10_000
"""Real engines never forget a response. The emulator forgets the oldest, so that it can run for days."""


class StoredResponse(NamedTuple):
    response: Json
    history: list[Message]


class Responses(Api):
    def __init__(self, model: str, has_store: bool) -> None:
        super().__init__(model)
        self.has_store = has_store
        self._stored: dict[str, StoredResponse] = {}

    def parse(self, request: web.Request, body: Json) -> Completion:
        if body.get("background"):
            raise RefusalError("the emulator has no background mode", param="background")
        history = []
        if body.get("previous_response_id") is not None:
            history = self.find(body["previous_response_id"], "previous_response_id").history
        conversation = responses_conversation(body, history)
        return Completion(
            body=body,
            request_id=str(body.get("request_id") or f"resp_{uuid4().hex}"),
            prompts=[conversation.prompt()],
            output_tokens=output_tokens_of(body.get("max_output_tokens")),
            conversation=conversation,
            forced_call=_forced_call(body.get("tool_choice"), conversation.tools),
        )

    def find(self, response_id: str, param: str) -> StoredResponse:
        """Return a stored response, whose id the request gave as `param`."""
        if response_id not in self._stored:
            message = f"Response with id '{response_id}' not found."
            raise RefusalError(message, HTTPStatus.NOT_FOUND, param="response_id")
        return self._stored[response_id]

    async def whole(self, completion: Completion, pieces: AsyncIterator[Piece]) -> Json:
        text = await joined(pieces)
        return self._finish(completion, output_item(completion).finished(text))

    async def events(
        self, completion: Completion, pieces: AsyncIterator[Piece]
    ) -> AsyncGenerator[bytes, None]:
        sequence_numbers = count()
        async for event in self.unnumbered_events(completion, pieces):
            yield named_event(event.kind, {"sequence_number": next(sequence_numbers)} | event.fields)

    async def unnumbered_events(
        self, completion: Completion, pieces: AsyncIterator[Piece]
    ) -> AsyncIterator[Event]:
        """Yield the stream's events. The first two come before the engine has looked at the prompt."""
        opened = {"response": self.response(completion, "in_progress")}
        yield Event("response.created", opened)
        yield Event("response.in_progress", opened)
        first_piece = await anext(pieces)
        item = output_item(completion)
        for event in item.opening_events():
            yield event
        yield item.delta_event(first_piece.text)
        texts = [first_piece.text]
        async for piece in pieces:
            texts.append(piece.text)
            yield item.delta_event(piece.text)
        text = "".join(texts)
        for event in item.closing_events(text):
            yield event
        response = self._finish(completion, item.finished(text))
        yield Event(self.last_event_kind(response["status"]), {"response": response})

    def last_event_kind(self, status: str) -> str:
        return f"response.{status}"

    def response(self, completion: Completion, status: str) -> Json:
        """Return the response as it is before it has any output."""
        body = completion.body
        return {
            "id": completion.request_id,
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "instructions": body.get("instructions"),
            "max_output_tokens": body.get("max_output_tokens"),
            "previous_response_id": body.get("previous_response_id"),
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools") or [],
            "output": [],
            "usage": None,
        }

    def usage(self, completion: Completion) -> Json:
        return {
            "input_tokens": completion.prompt_tokens,
            "input_tokens_details": {"cached_tokens": completion.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": completion.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": completion.prompt_tokens + completion.output_tokens,
        }

    def _finish(self, completion: Completion, item: Json) -> Json:
        """Return the finished response, and store it. Text with no limit ends as if the model had stopped."""
        has_limit = completion.body.get("max_output_tokens") is not None
        status = "incomplete" if has_limit and not completion.tool_call else "completed"
        response = self.response(completion, status) | {"output": [item], "usage": self.usage(completion)}
        if self.has_store and completion.body.get("store", True):
            self._store(completion, response)
        return response

    def _store(self, completion: Completion, response: Json) -> None:
        assert completion.conversation
        history = [*completion.conversation.messages, Message("assistant", rendered_answer(completion))]
        if completion.body.get("instructions"):
            del history[0]  # The next request gives its own instructions.
        self._stored[completion.request_id] = StoredResponse(response, history)
        if len(self._stored) > MAX_STORED_RESPONSES:
            del self._stored[next(iter(self._stored))]


class VllmResponses(Responses):
    """With its store off, vLLM ignores `store`, and so finds no previous response."""

    def parse(self, request: web.Request, body: Json) -> Completion:
        completion = super().parse(request, body)
        completion.given_priority = priority_of(body)
        return completion

    def last_event_kind(self, status: str) -> str:
        return "response.completed"

    def usage(self, completion: Completion) -> Json:
        usage = super().usage(completion)
        usage["input_tokens_details"]["cache_write_tokens"] = completion.cache_write_tokens
        return usage

    def error_response(self, refusal: RefusalError) -> web.Response:
        if refusal.param in ("response_id", "background"):
            return _invalid_request(refusal)
        return vllm_error(refusal)


class SglangResponses(Responses):
    """SGLang accepts a `priority` in this body, but does not pass it to its scheduler."""

    def parse(self, request: web.Request, body: Json) -> Completion:
        if body.get("model") not in (None, self.model):
            message = f"The model '{body['model']}' does not exist"
            raise RefusalError(message, HTTPStatus.NOT_FOUND, param="model")
        return super().parse(request, body)

    def find(self, response_id: str, param: str) -> StoredResponse:
        if not self.has_store:
            message = "Response store is disabled. It needs --enable-response-store, and no PD mode."
            raise RefusalError(message, param=param)
        if not response_id.startswith("resp_"):
            raise RefusalError("A response's id must begin with 'resp_'.", param="response_id")
        return super().find(response_id, param)

    async def unnumbered_events(
        self, completion: Completion, pieces: AsyncIterator[Piece]
    ) -> AsyncIterator[Event]:
        try:
            async for event in super().unnumbered_events(completion, pieces):
                yield event
        except RefusalError as refusal:
            # The code is the same whether the client or the engine is at fault.
            error = {"code": "server_error", "message": refusal.message}
            yield Event(
                "response.failed", {"response": self.response(completion, "failed") | {"error": error}}
            )

    def error_response(self, refusal: RefusalError) -> web.Response:
        """Return the error. Any abort by the scheduler is a 400, with the true status only in its message."""
        if refusal.stage is Stage.SCHEDULER and refusal.status != HTTPStatus.BAD_REQUEST:
            refusal = RefusalError(f"{refusal.status.value}: {refusal.message}")
        return _invalid_request(refusal)


def _invalid_request(refusal: RefusalError) -> web.Response:
    kind = refusal.status.phrase if refusal.stage is Stage.SCHEMA else "invalid_request_error"
    return json_response({"error": error_fields(refusal, kind)}, refusal.status)


def _forced_call(choice: Any, tools: list[Tool]) -> ToolCall | None:
    if choice == "required":
        return forced_call(tools, None)
    if isinstance(choice, dict) and choice["type"] == "function":
        return forced_call(tools, choice["name"])
    return None
