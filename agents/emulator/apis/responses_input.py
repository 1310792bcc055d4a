"""Reads the conversation in a request of OpenAI's Responses API."""

from agents.emulator.apis.chat import function_call_text, function_tool
from agents.emulator.request import Json
from agents.emulator.template import Conversation, Message, image_text


def responses_conversation(body: Json, history: list[Message]) -> Conversation:
    """Return the body's conversation, which continues the stored `history` of a previous response."""
    messages = []
    if body.get("instructions"):
        messages.append(Message("system", body["instructions"]))
    messages += history
    given = body["input"]
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    for item in items:
        _add_item(messages, item)
    tools = [
        function_tool(tool) for tool in body.get("tools") or () if tool["type"] in ("function", "custom")
    ]
    return Conversation(messages, tools)


def _add_item(messages: list[Message], item: Json) -> None:
    match item.get("type", "message"):
        case "message":
            messages.append(Message(item["role"], _content_text(item["content"])))
        case "function_call":
            _add_call(messages, function_call_text(item))
        case "custom_tool_call":
            _add_call(messages, item["input"])
        case "function_call_output" | "custom_tool_call_output":
            messages.append(Message("tool", _content_text(item["output"])))
        case "reasoning":
            pass  # Like most templates, this one does not render the reasoning of earlier turns.
        case kind:
            raise ValueError(f"there is no input item of type {kind}")


def _add_call(messages: list[Message], text: str) -> None:
    """Add a call to the assistant's message before it, since the other APIs hold both in one message."""
    if messages and messages[-1].role == "assistant":
        text = messages.pop().text + text
    messages.append(Message("assistant", text))


def _content_text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(_part_text(part) for part in content)


def _part_text(part: Json) -> str:
    if part["type"] == "input_image":
        return image_text(part["image_url"])
    return str(part["text"])
