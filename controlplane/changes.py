"""The difference between two JSON documents."""

from typing import Any


def changes(before: Any, after: Any, key: str = "") -> list[dict[str, Any]]:
    """By dotted key. Items of a list that have names are matched by them."""
    if before == after:
        return []
    old, new = _by_key(before), _by_key(after)
    if old is None or new is None or old == new:
        return [{"key": key, "before": before, "after": after}]
    return [
        each
        for name in old | new
        for each in changes(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    ]


def _by_key(value: Any) -> dict[str, Any] | None:
    if isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value):
        return {item["name"]: item for item in value}
    return value if isinstance(value, dict) else None
