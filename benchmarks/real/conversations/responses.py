"""A conversation through `/v1/responses`, as Codex holds it."""

import json
from typing import Any

from openai.types.responses import Response

from benchmarks.real.conversations.base import Conversation, ToolCall, Turn, token_limit
from benchmarks.real.conversations.chat import FUNCTIONS
from benchmarks.real.conversations.clients import Clients
from benchmarks.real.conversations.task import INSTRUCTIONS
from benchmarks.real.engine import SERVED_NAME


class ResponsesConversation(Conversation):
    """The server stores nothing, so each request has the whole history."""

    def prompt(self) -> dict[str, Any]:
        return {
            "model": SERVED_NAME,
            "instructions": INSTRUCTIONS,
            "input": self.history,
            "tools": [{"type": "function"} | function for function in FUNCTIONS],
        }

    def take_turn(self, clients: Clients, must_call: bool) -> Turn:
        reply = self._send(clients, must_call)
        calls = []
        results = []
        for item in reply.output:
            self.history.append(item.to_dict(exclude_none=True))
            if item.type == "function_call":
                call = ToolCall(item.name, json.loads(item.arguments)["path"])
                calls.append(call)
                result = self.task.read(call.path)
                results.append({"type": "function_call_output", "call_id": item.call_id, "output": result})
        self.history += results

        usage = reply.usage
        assert usage
        cached_tokens = usage.input_tokens_details.cached_tokens
        return Turn(reply.output_text, calls, usage.input_tokens, cached_tokens, usage.output_tokens)

    def _send(self, clients: Clients, must_call: bool) -> Response:
        request = self.prompt() | {
            "tool_choice": "required" if must_call else "auto",
            "parallel_tool_calls": False,
            "max_output_tokens": token_limit(must_call),
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "extra_body": self.fields,
        }
        if not self.stream:
            reply: Response = clients.openai.responses.create(**request)
            return reply
        with clients.openai.responses.stream(**request) as stream:
            *events, last = stream
        # An answer that reaches its limit ends with the first of these on vLLM, and the second on SGLang.
        assert last.type == "response.completed" or last.type == "response.incomplete"
        streamed: Response = last.response
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert "".join(deltas).strip() == streamed.output_text.strip(), (deltas, streamed.output_text)
        return streamed
