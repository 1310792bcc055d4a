"""Anthropic's /v1/messages, and its count of tokens. Neither engine reads a priority from this body."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from http import HTTPStatus
from uuid import uuid4

from aiohttp import web

from agents.emulator.answer import Piece, joined
from agents.emulator.apis.base import Api, json_response, named_event
from agents.emulator.apis.choices import vllm_request_id
from agents.emulator.apis.errors import vllm_error, vllm_error_type
from agents.emulator.apis.messages_input import messages_conversation
from agents.emulator.forced_call import forced_call
from agents.emulator.refusal import RefusalError, Stage
from agents.emulator.request import Completion, Json
from agents.emulator.template import Tool, ToolCall
from agents.emulator.tokens import count_tokens

_SGLANG_ERROR_TYPES = {
    HTTPStatus.BAD_REQUEST: "invalid_request_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "overloaded_error",
}


class Messages(Api):
    @abstractmethod
    def request_id(self, request: web.Request) -> str:
        """Return the id of the answer."""

    @abstractmethod
    def usage(self, completion: Completion) -> Json:
        """Return the usage of an unstreamed answer. Its `input_tokens` leaves out the cached tokens."""

    @abstractmethod
    def opening_usage(self, completion: Completion) -> Json:
        """Return the usage in a stream's `message_start`."""

    @abstractmethod
    def closing_usage(self, completion: Completion) -> Json:
        """Return the usage in a stream's `message_delta`."""

    def parse(self, request: web.Request, body: Json) -> Completion:
        _require_model(body)
        conversation = messages_conversation(body)
        limit = body["max_tokens"]
        if type(limit) is not int or limit < 1:
            raise RefusalError("max_tokens must be positive", stage=Stage.SCHEMA)
        return Completion(
            body=body,
            request_id=self.request_id(request),
            prompts=[conversation.prompt()],
            output_tokens=limit,
            forced_call=_forced_call(body.get("tool_choice"), conversation.tools),
        )

    def count_tokens(self, body: Json) -> Json:
        _require_model(body)
        return {"input_tokens": count_tokens(messages_conversation(body).prompt())}

    async def whole(self, completion: Completion, pieces: AsyncIterator[Piece]) -> Json:
        text = await joined(pieces)
        if completion.tool_call:
            block = _tool_use(completion.tool_call.name, completion.tool_call.arguments)
        else:
            block = {"type": "text", "text": text}
        message = self._message(completion, self.usage(completion))
        return message | {"content": [block], "stop_reason": _stop_reason(completion)}

    async def events(
        self, completion: Completion, pieces: AsyncIterator[Piece]
    ) -> AsyncGenerator[bytes, None]:
        async for piece in pieces:
            if piece.is_first:
                yield self.message_start(completion, self.opening_usage(completion))
                yield named_event(
                    "content_block_start", {"index": 0, "content_block": _empty_block(completion)}
                )
            if piece.text:
                yield named_event("content_block_delta", {"index": 0, "delta": _delta(completion, piece)})
        yield named_event("content_block_stop", {"index": 0})
        ending = {"stop_reason": _stop_reason(completion), "stop_sequence": None}
        yield named_event("message_delta", {"delta": ending, "usage": self.closing_usage(completion)})
        yield named_event("message_stop", {})

    def message_start(self, completion: Completion, usage: Json) -> bytes:
        return named_event("message_start", {"message": self._message(completion, usage)})

    def _message(self, completion: Completion, usage: Json) -> Json:
        return {
            "id": completion.request_id,
            "type": "message",
            "role": "assistant",
            "content": [],
            "model": self.model,
            "usage": usage,
        }


class VllmMessages(Messages):
    def request_id(self, request: web.Request) -> str:
        return vllm_request_id("chatcmpl", request, {})

    def parse(self, request: web.Request, body: Json) -> Completion:
        completion = super().parse(request, body)
        thinking = body.get("thinking") or {}
        is_prefill_leg = (body.get("kv_transfer_params") or {}).get("do_remote_decode")
        has_budget = thinking.get("type") == "enabled" and not is_prefill_leg
        if has_budget and thinking["budget_tokens"] >= completion.output_tokens:
            raise RefusalError("thinking.budget_tokens must be less than max_tokens", stage=Stage.SCHEMA)
        return completion

    def count_tokens(self, body: Json) -> Json:
        count = super().count_tokens(body)
        return count | {"context_management": {"original_input_tokens": count["input_tokens"]}}

    def usage(self, completion: Completion) -> Json:
        return {
            "input_tokens": completion.prompt_tokens
            - completion.cached_tokens
            - completion.cache_write_tokens,
            "output_tokens": completion.output_tokens,
            "cache_creation_input_tokens": completion.cache_write_tokens,
            "cache_read_input_tokens": completion.cached_tokens,
        }

    def opening_usage(self, completion: Completion) -> Json:
        """Return the whole prompt as input. Only the stream's end says how much of it was cached."""
        return {"input_tokens": completion.prompt_tokens, "output_tokens": 0}

    def closing_usage(self, completion: Completion) -> Json:
        return self.usage(completion)

    def error_response(self, refusal: RefusalError) -> web.Response:
        """Return the error. vLLM gives a mismatch with the schema in OpenAI's format on every route."""
        if refusal.stage is Stage.SCHEMA:
            return vllm_error(refusal)
        error = {"type": vllm_error_type(refusal), "message": refusal.message}
        return json_response({"type": "error", "error": error}, refusal.status)


class SglangMessages(Messages):
    def request_id(self, request: web.Request) -> str:
        return f"msg_{uuid4().hex}"

    def usage(self, completion: Completion) -> Json:
        usage = {
            "input_tokens": completion.prompt_tokens - completion.cached_tokens,
            "output_tokens": completion.output_tokens,
        }
        if completion.cached_tokens:
            usage["cache_read_input_tokens"] = completion.cached_tokens
        return usage

    def opening_usage(self, completion: Completion) -> Json:
        return self.usage(completion) | {"output_tokens": 0}

    def closing_usage(self, completion: Completion) -> Json:
        return {"output_tokens": completion.output_tokens}

    async def events(
        self, completion: Completion, pieces: AsyncIterator[Piece]
    ) -> AsyncGenerator[bytes, None]:
        try:
            async for event in super().events(completion, pieces):
                yield event
        except RefusalError as refusal:
            yield self.message_start(completion, {"input_tokens": 0, "output_tokens": 0})
            yield named_event("error", {"error": _sglang_error(refusal)})
            yield named_event("message_stop", {})

    def error_response(self, refusal: RefusalError) -> web.Response:
        error = _sglang_error(refusal)
        if refusal.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            error["message"] = "Internal server error"
        return json_response({"type": "error", "error": error}, refusal.status)


def _require_model(body: Json) -> None:
    if not body.get("model"):
        raise RefusalError("model is required", stage=Stage.SCHEMA)


def _forced_call(choice: Json | None, tools: list[Tool]) -> ToolCall | None:
    if choice and choice["type"] == "any":
        return forced_call(tools, None)
    if choice and choice["type"] == "tool":
        return forced_call(tools, choice["name"])
    return None


def _tool_use(name: str, arguments: object) -> Json:
    return {"type": "tool_use", "id": f"call_{uuid4().hex}", "name": name, "input": arguments}


def _empty_block(completion: Completion) -> Json:
    if completion.tool_call:
        return _tool_use(completion.tool_call.name, {})
    return {"type": "text", "text": ""}


def _delta(completion: Completion, piece: Piece) -> Json:
    if completion.tool_call:
        return {"type": "input_json_delta", "partial_json": piece.text}
    return {"type": "text_delta", "text": piece.text}


def _stop_reason(completion: Completion) -> str:
    return "tool_use" if completion.tool_call else "max_tokens"


def _sglang_error(refusal: RefusalError) -> Json:
    return {"type": _SGLANG_ERROR_TYPES.get(refusal.status, "api_error"), "message": refusal.message}
