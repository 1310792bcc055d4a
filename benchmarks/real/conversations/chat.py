"""A conversation through `/v1/chat/completions`."""

import json
from typing import Any

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion

from benchmarks.real.conversations.base import Conversation, ToolCall, Turn, token_limit
from benchmarks.real.conversations.clients import Clients
from benchmarks.real.conversations.task import INSTRUCTIONS, TOOLS
from benchmarks.real.engine import SERVED_NAME

FUNCTIONS = [
    {"name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": True}
    for tool in TOOLS
]


class ChatConversation(Conversation):
    def prompt(self) -> dict[str, Any]:
        return {
            "model": SERVED_NAME,
            "messages": [{"role": "system", "content": INSTRUCTIONS}, *self.history],
            "tools": [{"type": "function", "function": function} for function in FUNCTIONS],
        }

    def take_turn(self, clients: Clients, must_call: bool) -> Turn:
        reply = self._send(clients, must_call)
        message = reply.choices[0].message
        sent_calls = []
        results = []
        calls = []
        for each in message.tool_calls or []:
            assert each.type == "function"
            call = ToolCall(each.function.name, json.loads(each.function.arguments)["path"])
            calls.append(call)
            function = {"name": call.name, "arguments": each.function.arguments}
            sent_calls.append({"id": each.id, "type": "function", "function": function})
            results.append({"role": "tool", "tool_call_id": each.id, "content": self.task.read(call.path)})
        self.history.append({"role": "assistant", "content": message.content, "tool_calls": sent_calls})
        self.history += results

        usage = reply.usage
        assert usage
        assert usage.prompt_tokens_details
        cached_tokens = usage.prompt_tokens_details.cached_tokens
        assert cached_tokens is not None
        return Turn(message.content or "", calls, usage.prompt_tokens, cached_tokens, usage.completion_tokens)

    def _send(self, clients: Clients, must_call: bool) -> ChatCompletion:
        request = self.prompt() | {
            "tool_choice": "required" if must_call else "auto",
            "parallel_tool_calls": False,
            "max_completion_tokens": token_limit(must_call),
            "extra_body": self.fields,
        }
        completions = clients.openai.chat.completions
        if not self.stream:
            reply: ChatCompletion = completions.create(**request)
            return reply
        # The client's `stream` helper would raise an error for an answer that ends at its limit.
        state = ChatCompletionStreamState[None]()
        for chunk in completions.create(**request, stream=True, stream_options={"include_usage": True}):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot
