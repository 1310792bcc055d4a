"""The emulated chat template. A conversation has the same text, whichever API it arrives through."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from agents.emulator.tokens import TOKEN_BYTES

IMAGE_TOKENS = 1024
"""Qwen2-VL gives an image of 896 by 896 pixels this many tokens, one for each square of 28 pixels."""
_IMAGE_HASH_BYTES = 16


class Tool(NamedTuple):
    name: str
    description: str | None
    parameters: dict[str, Any]


class ToolCall(NamedTuple):
    name: str
    arguments: object


class Message(NamedTuple):
    role: str
    text: str


@dataclass
class Conversation:
    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)

    def prompt(self) -> bytes:
        """Return the prompt's text. As with a real template, a next turn begins with this one's text."""
        tools = "".join(_tool_text(tool) for tool in self.tools)
        history = "".join(f"<{message.role}>{message.text}\n" for message in self.messages)
        return f"{tools}{history}<assistant>".encode()


def call_text(call: ToolCall) -> str:
    written = {"name": call.name, "arguments": call.arguments}
    return f"<call>{orjson.dumps(written).decode()}</call>"


def image_text(url: str) -> str:
    """Return a text of `IMAGE_TOKENS` tokens, which is the same only for the same image."""
    image_hash = blake2b(url.encode(), digest_size=_IMAGE_HASH_BYTES).hexdigest()
    return image_hash * (IMAGE_TOKENS * TOKEN_BYTES // len(image_hash))


def _tool_text(tool: Tool) -> str:
    written = {"type": "function", "function": tool._asdict()}
    return f"<tools>{orjson.dumps(written).decode()}\n"
