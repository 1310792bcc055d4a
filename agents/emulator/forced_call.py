"""Makes up the tool call that a request's `tool_choice` forces."""

from typing import Any

from agents.emulator.refusal import RefusalError
from agents.emulator.template import Tool, ToolCall

_FILLER_BY_TYPE = {"string": "tok", "integer": 1, "number": 1, "boolean": True, "array": [], "null": None}


def forced_call(tools: list[Tool], name: str | None) -> ToolCall:
    """Return a call of the named tool, or of the first tool if the choice is left to the model."""
    for tool in tools:
        if name in (None, tool.name):
            return ToolCall(tool.name, _filler_object(tool.parameters))
    raise RefusalError("tool_choice does not match any of the request's tools", param="tool_choice")


def _filler_object(schema: dict[str, Any]) -> dict[str, object]:
    if schema.get("enum"):
        return dict(schema["enum"][0])
    properties = schema.get("properties") or {}
    return {name: _filler_value(properties.get(name, {})) for name in schema.get("required") or ()}


def _filler_value(schema: dict[str, Any]) -> object:
    if schema.get("enum"):
        return schema["enum"][0]
    kind = schema.get("type", "string")
    if isinstance(kind, list):
        kind = kind[0]
    if kind == "object":
        return _filler_object(schema)
    return _FILLER_BY_TYPE[kind]
