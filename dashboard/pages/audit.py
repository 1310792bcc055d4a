"""The audit log, which says who changed what."""

import json
from typing import Any

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.access.models import AuditEntry
from controlplane.changes import Change, changes
from dashboard.query import Query
from dashboard.tables import paginate, table
from dashboard.widgets import card, format_time, heading, nowrap

MAX_CHANGES_SHOWN = 4
MAX_VALUE_CHARS = 60
MAX_SUMMARY_CHARS = 200


def layout(actor: Actor, query: Query) -> list[Any]:
    entries, page_links = paginate(audit.entries(actor), query, "/audit")
    columns = ["Time", "Who", "Action", "Subject", "What changed"]
    entries_table = table(columns, [_entry_row(entry) for entry in entries], "Nothing has been changed yet.")
    return [heading("Audit log"), card("Newest first", entries_table, page_links)]


def _entry_row(entry: AuditEntry) -> list[Any]:
    return [
        nowrap(format_time(entry.at)),
        nowrap(entry.actor),
        nowrap(entry.action),
        entry.subject,
        _what_changed(entry),
    ]


def _what_changed(entry: AuditEntry) -> str:
    if entry.before is None or entry.after is None:
        created_or_deleted = entry.after or entry.before or {}
        return entry.reason or _simple_fields(created_or_deleted)

    all_changes = changes(entry.before, entry.after)
    parts = [_describe_change(change) for change in all_changes[:MAX_CHANGES_SHOWN]]
    if len(all_changes) > MAX_CHANGES_SHOWN:
        parts.append(f"and {len(all_changes) - MAX_CHANGES_SHOWN} more")
    if entry.reason:
        parts.append(entry.reason)
    return "; ".join(parts)


def _simple_fields(document: dict[str, Any]) -> str:
    """List a document's top-level values, leaving out those that are nested or missing."""
    fields = [
        f"{key}: {value}"
        for key, value in document.items()
        if value is not None and not isinstance(value, dict | list)
    ]
    return "; ".join(fields)[:MAX_SUMMARY_CHARS]


def _describe_change(change: Change) -> str:
    before = json.dumps(change.before)[:MAX_VALUE_CHARS]
    after = json.dumps(change.after)[:MAX_VALUE_CHARS]
    if not change.key:
        return f"{before} → {after}"
    return f"{change.key}: {before} → {after}"
