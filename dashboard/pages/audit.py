"""The audit log, which says who changed what, and the page of one of its entries."""

from typing import Any
from urllib.parse import urlencode

from dash import dcc, html

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.access.audit_filters import AuditFilters
from controlplane.access.schemas import AuditEntryDetail
from controlplane.changes import flattened
from dashboard.audit_summary import as_text, summary_lines
from dashboard.forms import field, text_input
from dashboard.query import Query, query_value, whole_number
from dashboard.tables import paginate, table
from dashboard.widgets import capitalised, card, format_time, heading, nowrap, row
from twin.errors import InputError

LABEL_AND_EXAMPLE_BY_FILTER = {
    "q": ("Search", "any words"),
    "actor": ("Who", "a user or a token"),
    "action": ("Action", "policy, or node.drain"),
    "subject": ("Subject", "a cluster or a user"),
    "since": ("Since (UTC)", "YYYY-MM-DD HH:MM"),
    "until": ("Until (UTC)", "YYYY-MM-DD HH:MM"),
}


def layout(actor: Actor, query: Query) -> list[Any]:
    typed = {name: query_value(query, name) for name in LABEL_AND_EXAMPLE_BY_FILTER}
    try:
        results = _results(actor, typed, query)
    except InputError as refusal:  # The form stays, so that the filter can be mended.
        results = [html.P(f"{capitalised(str(refusal))}.", className="problem")]
    return [heading("Audit log"), html.Section(_filter_form(typed)), card("Newest first", *results)]


def _filter_form(typed: dict[str, str]) -> html.Form:
    """Return a form that the browser itself sends, which puts the filters into an address to share."""
    fields = [
        field(label, text_input(f"audit-{name}", typed[name], name=name, placeholder=example))
        for name, (label, example) in LABEL_AND_EXAMPLE_BY_FILTER.items()
    ]
    clear = dcc.Link("Clear", href="/audit") if any(typed.values()) else None
    buttons = row(html.Button("Search", className="primary"), clear)
    return html.Form([*fields, buttons], method="GET", className="audit-filters")


def _results(actor: Actor, typed: dict[str, str], query: Query) -> list[Any]:
    entries, page_links = paginate(audit.entries(actor, AuditFilters(**typed)), query, "/audit")
    columns = ["Time (UTC)", "Who", "Action", "Subject", "Revision", "What changed"]
    rows = [_entry_row(audit.describe(entry), typed) for entry in entries]
    if_empty = "No entry matches these filters." if any(typed.values()) else "Nothing has been changed yet."
    return [html.Div(table(columns, rows, if_empty), className="audit"), page_links]


def _entry_row(entry: AuditEntryDetail, typed: dict[str, str]) -> list[Any]:
    what_changed: list[Any] = [html.Div("\n".join(summary_lines(entry)), className="audit-text")]
    if entry.before is not None or entry.after is not None:
        what_changed.append(html.Small(dcc.Link("Whole before and after", href=f"/audit/{entry.id}")))
    return [
        nowrap(format_time(entry.at)),
        _filter_link(typed, "actor", entry.actor),
        _filter_link(typed, "action", entry.action),
        _filter_link(typed, "subject", entry.subject),
        None if entry.revision is None else nowrap(f"revision {entry.revision}"),
        what_changed,
    ]


def _filter_link(typed: dict[str, str], name: str, value: str) -> dcc.Link:
    filters = {key: text for key, text in (typed | {name: value}).items() if text}
    return dcc.Link(
        value, href=f"/audit?{urlencode(filters)}", title="Show only these", className="audit-filter"
    )


def entry_layout(actor: Actor, query: Query, number: str) -> list[Any]:
    entry = audit.describe(audit.get(actor, whole_number(number)))
    lead = f"By {entry.actor}, at {format_time(entry.at)} UTC."
    if entry.revision is not None:
        lead += f" Revision {entry.revision}."
    values = card(
        "Before and after",
        html.P(capitalised(entry.reason)),
        _values_table(entry),
        note="Values that come from a preset are filled in. Those that changed are first, and in bold.",
        className="audit-entry",
    )
    back = dcc.Link("Back to the audit log", href="/audit")
    return [heading(f"{entry.action} {entry.subject}", back, lead=lead), values]


def _values_table(entry: AuditEntryDetail) -> html.Div:
    sides = {"Before": entry.effective_before, "After": entry.effective_after}
    documents = {title: flattened(side) for title, side in sides.items() if side is not None}
    keys = dict.fromkeys(key for document in documents.values() for key in document)
    changed_rows = []
    other_rows = []
    for key in keys:
        values = [document.get(key) for document in documents.values()]
        if all(value in (None, []) for value in values) and any(each.startswith(f"{key}.") for each in keys):
            continue  # The parts that the other side has here get rows of their own.
        cells = [key, *map(as_text, values)]
        if values[0] == values[-1]:
            other_rows.append(cells)
        else:
            changed_rows.append([html.Strong(cell) for cell in cells])
    return table(["Key", *documents], [*changed_rows, *other_rows], "This entry holds no values.")
