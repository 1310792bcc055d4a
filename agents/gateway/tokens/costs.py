"""What the parts of a prompt cost with one model's tokenizer and chat template."""

from typing import Any, NamedTuple

import msgspec

from agents.gateway.bodies import encode
from agents.gateway.tokens.text import UNSCALED, Ingredients, text_tokens


class TokenCosts(NamedTuple):
    """The defaults are about those of a ChatML template that lists each tool as JSON, as Qwen's does."""

    text_scales: Ingredients = UNSCALED
    conversation_tokens: float = 3
    message_tokens: float = 5
    tool_list_tokens: float = 70
    """The template introduces its list of tools with this many tokens."""
    tool_scale: float = 1
    """A tool costs this multiple of its JSON's tokens. It is 0 for a template that leaves the tools out."""

    def of_tool(self, tool: Any) -> float:
        return self.tool_scale * text_tokens(spaced_json(_as_chat_tool(tool)), self.text_scales)


def spaced_json(value: Any) -> bytes:
    """Return JSON as chat templates write it, with a space after each comma and colon."""
    return msgspec.json.format(encode(value), indent=0)


def _as_chat_tool(tool: Any) -> Any:
    """Return a tool of Messages or Responses in the form that engines give to the chat template."""
    if not isinstance(tool, dict) or "function" in tool:
        return tool
    schema = tool.get("input_schema") or tool.get("parameters") or tool.get("tools")
    function = {"name": tool.get("name"), "description": tool.get("description"), "parameters": schema}
    return {"type": "function", "function": function}
