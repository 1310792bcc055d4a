"""A conversation through `/v1/messages`, as Claude Code holds it."""

import secrets
from typing import Any

from anthropic.types import Message

from benchmarks.real.conversations.base import Conversation, ToolCall, Turn, token_limit
from benchmarks.real.conversations.clients import Clients
from benchmarks.real.conversations.task import INSTRUCTIONS, TOOLS
from benchmarks.real.engine import SERVED_NAME

CACHE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
DEFINITIONS = [
    {"name": tool.name, "description": tool.description, "input_schema": tool.schema, "strict": True}
    for tool in TOOLS
]


class MessagesConversation(Conversation):
    """No request begins with the bytes of the one before it, although its tokens do.

    The first system block changes with each request, and a cache breakpoint moves to the newest message.
    """

    def prompt(self) -> dict[str, Any]:
        billing = f"x-anthropic-billing-header: cc_entrypoint=cli; cch={secrets.token_hex(3)};"
        *earlier, newest = self.history
        return {
            "model": SERVED_NAME,
            "system": [_text_block(billing), _text_block(INSTRUCTIONS) | CACHE_BREAKPOINT],
            "messages": [*earlier, _with_breakpoint(newest)],
            "tools": DEFINITIONS,
        }

    def take_turn(self, clients: Clients, must_call: bool) -> Turn:
        reply = self._send(clients, must_call)
        text = ""
        calls = []
        results = []
        for block in reply.content:
            if block.type == "text":
                text += block.text
            elif block.type == "tool_use":
                call = ToolCall(block.name, str(block.input["path"]))
                calls.append(call)
                result = self.task.read(call.path)
                results.append({"type": "tool_result", "tool_use_id": block.id, "content": result})
        self.history.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
        if results:
            self.history.append({"role": "user", "content": results})

        usage = reply.usage
        cached_tokens = usage.cache_read_input_tokens or 0  # SGLang leaves out a count of 0.
        prompt_tokens = usage.input_tokens + cached_tokens + (usage.cache_creation_input_tokens or 0)
        return Turn(text, calls, prompt_tokens, cached_tokens, usage.output_tokens)

    def _send(self, clients: Clients, must_call: bool) -> Message:
        request = self.prompt() | {
            "tool_choice": {"type": "any" if must_call else "auto", "disable_parallel_tool_use": True},
            "max_tokens": token_limit(must_call),
            "extra_query": {"beta": "true"},
            "extra_body": self.fields,
        }
        if not self.stream:
            reply: Message = clients.anthropic.messages.create(**request)
            return reply
        with clients.anthropic.messages.stream(**request) as events:
            return events.get_final_message()


def _text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _with_breakpoint(message: dict[str, Any]) -> dict[str, Any]:
    content = message["content"]
    *earlier, last = [_text_block(content)] if isinstance(content, str) else content
    return message | {"content": [*earlier, last | CACHE_BREAKPOINT]}
