"""Limits on parsed YAML and JSON, checked before anything walks it by recursion."""

from typing import Any

from twin.errors import InputError

MAX_VALUES = 200_000
"""After YAML aliases are expanded."""
MAX_DEPTH = 32


def require_within_limits(data: Any, where: str) -> Any:
    level, count = [data], 1
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for value in level:
            if isinstance(value, str) and "\0" in value:
                raise InputError(f"{where} holds a NUL character")
            below += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
            if count + len(below) > MAX_VALUES:
                raise InputError(f"{where} holds over {MAX_VALUES:,} values")
        if not below:
            return data
        level, count = below, count + len(below)
    raise InputError(f"{where} is nested too deeply: over {MAX_DEPTH} levels")


require_plain = require_within_limits
