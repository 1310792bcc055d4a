"""OpenAI's /v1/chat/completions."""

from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

import orjson
from aiohttp import web

from agents.emulator.answer import Piece
from agents.emulator.apis.choices import ChoicesApi, check_vllm_options, sglang_request_id, vllm_request_id
from agents.emulator.apis.errors import sglang_error, vllm_error
from agents.emulator.forced_call import forced_call
from agents.emulator.logprobs import vllm_prompt_logprobs
from agents.emulator.refusal import RefusalError
from agents.emulator.request import Completion, Json, output_tokens_of, priority_of, samples_of
from agents.emulator.template import Conversation, Message, Tool, ToolCall, call_text, image_text


class Chat(ChoicesApi):
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def parse(self, request: web.Request, body: Json) -> Completion:
        conversation = chat_conversation(body)
        limit = body.get("max_completion_tokens")
        if limit is None:
            limit = body.get("max_tokens")
        return Completion(
            body=body,
            request_id=self.request_id(request, body),
            prompts=[conversation.prompt()],
            output_tokens=output_tokens_of(limit, body.get("min_tokens")),
            samples=samples_of(body),
            forced_call=_forced_call(body.get("tool_choice"), conversation.tools),
            given_priority=priority_of(body),
        )

    def whole_choice(self, completion: Completion, prompt: bytes, text: str) -> Json:
        message: Json = {"role": "assistant", "content": text}
        if completion.tool_call:
            message["content"] = None
            message["tool_calls"] = [_written_call(completion.tool_call, text)]
        return {"finish_reason": self.finish_reason(completion), "message": message}

    def streamed_choices(self, completion: Completion, prompt: bytes, piece: Piece) -> list[Json]:
        deltas: list[Json] = []
        if piece.is_first:
            deltas.append({"role": "assistant", "content": ""})
        if completion.tool_call is None:
            deltas.append({"content": piece.text})
        elif piece.is_first:
            deltas.append({"tool_calls": [{"index": 0} | _written_call(completion.tool_call, piece.text)]})
        else:
            deltas.append({"tool_calls": [{"index": 0, "function": {"arguments": piece.text}}]})
        return [{"finish_reason": None, "delta": delta} for delta in deltas]

    def finish_reason(self, completion: Completion) -> str:
        return "tool_calls" if completion.tool_call else "length"


class VllmChat(Chat):
    def request_id(self, request: web.Request, body: Json) -> str:
        return vllm_request_id("chatcmpl", request, body)

    def parse(self, request: web.Request, body: Json) -> Completion:
        check_vllm_options(body)
        completion = super().parse(request, body)
        completion.wants_prompt_logprobs = body.get("prompt_logprobs") is not None
        return completion

    async def whole(self, completion: Completion, pieces: AsyncIterator[Piece]) -> Json:
        reply = await super().whole(completion, pieces)
        if completion.wants_prompt_logprobs:
            reply["prompt_logprobs"] = vllm_prompt_logprobs(completion.prompts[0])
        return reply

    def streamed_choices(self, completion: Completion, prompt: bytes, piece: Piece) -> list[Json]:
        """Give the finish reason with the last token."""
        choices = super().streamed_choices(completion, prompt, piece)
        if piece.tokens.stop == completion.output_tokens:
            choices[-1]["finish_reason"] = self.finish_reason(completion)
        return choices

    def finish_reason(self, completion: Completion) -> str:
        is_tool_named = isinstance(completion.body.get("tool_choice"), dict)
        if completion.tool_call and is_tool_named:
            return "stop"
        return super().finish_reason(completion)

    def error_response(self, refusal: RefusalError) -> web.Response:
        return vllm_error(refusal)


class SglangChat(Chat):
    def request_id(self, request: web.Request, body: Json) -> str:
        return sglang_request_id(body)

    def streamed_choices(self, completion: Completion, prompt: bytes, piece: Piece) -> list[Json]:
        """Give the finish reason in an event of its own."""
        choices = super().streamed_choices(completion, prompt, piece)
        if piece.tokens.stop == completion.output_tokens:
            choices.append({"finish_reason": self.finish_reason(completion), "delta": {"content": ""}})
        return choices

    def error_response(self, refusal: RefusalError) -> web.Response:
        return sglang_error(refusal)


def chat_conversation(body: Json) -> Conversation:
    messages = [_message(each) for each in body["messages"]]
    tools = [function_tool(each["function"]) for each in body.get("tools") or ()]
    return Conversation(messages, tools)


def function_tool(function: Json) -> Tool:
    return Tool(function["name"], function.get("description"), function.get("parameters") or {})


def function_call_text(function: Json) -> str:
    """Render a call whose arguments are JSON text. The spaces in that text do not reach the prompt."""
    return call_text(ToolCall(function["name"], orjson.loads(function.get("arguments") or "{}")))


def _message(message: Json) -> Message:
    role = message["role"]
    calls = "".join(function_call_text(call["function"]) for call in message.get("tool_calls") or ())
    return Message(role, _content_text(message.get("content") or "") + calls)


def _content_text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(_part_text(part) for part in content)


def _part_text(part: Json) -> str:
    if part["type"] == "image_url":
        return image_text(part["image_url"]["url"])
    return str(part["text"])


def _forced_call(choice: Any, tools: list[Tool]) -> ToolCall | None:
    if choice == "required":
        return forced_call(tools, None)
    if isinstance(choice, dict):
        return forced_call(tools, choice["function"]["name"])
    return None


def _written_call(call: ToolCall, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": f"call_{uuid4().hex}", "type": "function", "function": function}
