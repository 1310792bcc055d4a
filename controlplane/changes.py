"""This module finds the differences between two JSON documents."""

from typing import Any

from controlplane.replies import Json, Reply


class Change(Reply):
    """One value differs between two documents. The value is null in a document that lacks it."""

    key: str
    """The key is dotted, as in `cluster.prefill.nodes`."""
    before: Any
    after: Any


def changes(before: Any, after: Any, key: str = "") -> list[Change]:
    """Return every value that differs. The items of a list are matched by name, if all have one."""
    if before == after:
        return []
    old = named_parts(before)
    new = named_parts(after)
    # Equal children mean that a list was only reordered.
    if old is None or new is None or old == new:
        return [Change(key=key, before=before, after=after)]

    found = []
    for name in old | new:
        child_key = f"{key}.{name}" if key else name
        found += changes(old.get(name), new.get(name), child_key)
    return found


def flattened(document: Any, key: str = "") -> Json:
    """Return a document's values by their dotted keys. An item of a list is one value, under its name."""
    children = named_parts(document)
    if not children:
        return {key: document}
    values: Json = {}
    for name, child in children.items():
        child_key = f"{key}.{name}" if key else name
        values |= flattened(child, child_key) if isinstance(document, dict) else {child_key: child}
    return values


def named_parts(value: Any) -> Json | None:
    """Return the parts of a value by name, or None if they have no names."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value):
        return {item["name"]: item for item in value}
    return None
