"""Limits on YAML and JSON, checked before anything walks the data by recursion."""

from collections.abc import Iterable
from typing import Any

from twin.errors import InputError

MAX_VALUES = 200_000
"""Values are counted after YAML's aliases are expanded. A mapping's keys are not counted."""
MAX_DEPTH = 32


def require_within_limits(data: Any, where: str) -> Any:
    """Return parsed JSON, unless it is too large, is nested too deeply or holds a NUL character."""
    level = [data]
    values_so_far = 1
    depth = 0
    while level:
        depth += 1
        require_depth(depth, where)
        next_level: list[Any] = []
        for value in level:
            if isinstance(value, str):
                require_no_nul(value, where)
            elif children := _children(value):
                next_level.extend(children)
                require_value_count(values_so_far + len(next_level), where)
        level = next_level
        values_so_far += len(level)
    return data


def require_depth(depth: int, where: str) -> None:
    if depth > MAX_DEPTH:
        raise too_deep(where)


def too_deep(where: str) -> InputError:
    return InputError(f"{where} is nested too deeply: over {MAX_DEPTH} levels")


def require_value_count(count: int, where: str) -> None:
    if count > MAX_VALUES:
        raise InputError(f"{where} holds over {MAX_VALUES:,} values")


def require_no_nul(text: str, where: str) -> None:
    if "\0" in text:
        raise InputError(f"{where} holds a NUL character")


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list):
        return value
    return ()
