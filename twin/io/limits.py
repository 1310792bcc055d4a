"""Limits on parsed YAML and JSON, checked before anything walks the data by recursion."""

from collections.abc import Iterable
from typing import Any

from twin.errors import InputError

MAX_VALUES = 200_000
"""Values are counted after YAML's aliases are expanded."""
MAX_DEPTH = 32


def require_within_limits(data: Any, where: str) -> Any:
    """Return the data, unless it is too large, is nested too deeply or holds a NUL character."""
    level = [data]
    values_so_far = 1
    for _ in range(MAX_DEPTH):
        next_level: list[Any] = []
        for value in level:
            if isinstance(value, str) and "\0" in value:
                raise InputError(f"{where} holds a NUL character")
            next_level.extend(_children(value))
            if values_so_far + len(next_level) > MAX_VALUES:
                raise InputError(f"{where} holds over {MAX_VALUES:,} values")
        if not next_level:
            return data
        level = next_level
        values_so_far += len(next_level)
    raise InputError(f"{where} is nested too deeply: over {MAX_DEPTH} levels")


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list):
        return value
    return ()
