"""This module sums up an audit entry for the log. A whole part that comes or goes is only outlined."""

import json
from collections import defaultdict
from typing import Any

from controlplane.access.schemas import AuditEntryDetail
from controlplane.changes import Change, flattened, named_parts

OUTLINED_KEY_ENDINGS = (".preset", ".nodes")
MAX_OUTLINED_DOTS = 3
"""An outline goes as deep as `cluster.prefill.hardware.preset`."""
MAX_NAMES_SHOWN = 8
NOT_SET = "not set"


def summary_lines(entry: AuditEntryDetail) -> list[str]:
    """Return a line for each change or, if the entry created or deleted something, for each of its parts."""
    if entry.before is not None and entry.after is not None:
        lines = _change_lines(entry.changes) or ["No value changed."]
    else:
        lines = _outline(entry.before if entry.after is None else entry.after)
    return [*lines, entry.reason] if entry.reason else lines


def as_text(value: Any) -> str:
    if value is None:
        return NOT_SET
    if isinstance(value, str) and value:
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=False)


def _change_lines(changes: list[Change]) -> list[str]:
    """Describe the changes. The items that enter or leave a list, such as nodes, share a line."""
    lines = []
    names_by_label = defaultdict[str, list[str]](list)
    for change in sorted(changes, key=lambda change: not change.key.endswith("preset")):
        verb = "added" if named_parts(change.after) else "removed"
        part = change.after if verb == "added" else change.before
        other_side = change.before if verb == "added" else change.after
        if not named_parts(part):
            lines.append(_labelled(change.key, f"{as_text(change.before)} → {as_text(change.after)}"))
        elif named_parts(other_side):
            lines.append(_labelled(change.key, "put in another order"))
        elif isinstance(part, dict) and change.key.endswith(f".{part.get('name')}"):
            list_key = change.key.removesuffix(f".{part['name']}")
            names_by_label[f"{list_key} {verb}"].append(part["name"])
        else:
            lines += [f"{change.key} {verb}", *_outline(part, change.key)]
    return lines + [f"{label}: {_first_names(names)}" for label, names in names_by_label.items()]


def _outline(document: Any, key: str = "") -> list[str]:
    """List a document's top-level values, its presets, its pools' sizes and the names in its lists."""
    parts = named_parts(document)
    if not parts:
        return [] if document in (None, [], {}) else [_labelled(key, as_text(document))]
    if isinstance(document, list):
        return [_labelled(key, _first_names(list(parts)))]
    lines = []
    for name, part in parts.items():
        part_key = f"{key}.{name}" if key else name
        lines += _presets_and_sizes(part, part_key) if isinstance(part, dict) else _outline(part, part_key)
    return lines


def _presets_and_sizes(part: dict[str, Any], part_key: str) -> list[str]:
    return [
        _labelled(key, as_text(value))
        for key, value in flattened(part, part_key).items()
        if value is not None and key.endswith(OUTLINED_KEY_ENDINGS) and key.count(".") <= MAX_OUTLINED_DOTS
    ]


def _first_names(names: list[str]) -> str:
    shown = ", ".join(map(str, names[:MAX_NAMES_SHOWN]))
    more = len(names) - MAX_NAMES_SHOWN
    return f"{shown} and {more:,} more" if more > 0 else shown


def _labelled(key: str, text: str) -> str:
    return f"{key}: {text}" if key else text
