"""Reads the conversation in a request of Anthropic's Messages API."""

from agents.emulator.request import Json
from agents.emulator.template import Conversation, Message, Tool, ToolCall, call_text, image_text

BILLING_HEADER = "x-anthropic-billing-header"
"""Claude Code starts a system block with this. The block changes with each request, so vLLM leaves it out."""
_ROLES = ("user", "assistant", "system")
_UNRENDERED_BLOCKS = ("thinking", "redacted_thinking", "tool_reference")


def messages_conversation(body: Json) -> Conversation:
    messages = _system_messages(body.get("system") or [])
    for message in body["messages"]:
        messages += _template_messages(message)
    tools = [
        Tool(tool["name"], tool.get("description"), tool["input_schema"]) for tool in body.get("tools") or ()
    ]
    return Conversation(messages, tools)


def _system_messages(content: str | list[Json]) -> list[Message]:
    texts = [block["text"] for block in _blocks_of(content)]
    text = "".join(each for each in texts if not each.startswith(BILLING_HEADER))
    return [Message("system", text)] if text else []


def _template_messages(message: Json) -> list[Message]:
    """Return a message for each tool result in this one, and then one for the rest of its content."""
    role = message["role"]
    if role not in _ROLES:
        raise ValueError(f"there is no role {role}")
    if role == "system":
        return _system_messages(message["content"])
    blocks = _blocks_of(message["content"])
    results = [block for block in blocks if block["type"] == "tool_result"]
    others = [block for block in blocks if block["type"] != "tool_result"]
    messages = [Message("tool", _text_of(_blocks_of(result.get("content") or []))) for result in results]
    if others:
        messages.append(Message(role, _text_of(others)))
    return messages


def _blocks_of(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text_of(blocks: list[Json]) -> str:
    return "".join(_block_text(block) for block in blocks if block["type"] not in _UNRENDERED_BLOCKS)


def _block_text(block: Json) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "image":
            return image_text(_image_url(block["source"]))
        case "tool_use":
            return call_text(ToolCall(block["name"], block.get("input") or {}))
    raise ValueError(f"there is no block of type {block['type']}")


def _image_url(source: Json) -> str:
    if source["type"] == "url":
        return str(source["url"])
    return f"data:{source['media_type']};base64,{source['data']}"
