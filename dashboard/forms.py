"""Form controls, and the parsing of what a user types into them."""

import math
from collections.abc import Sequence
from typing import Any

from dash import dcc, html

from twin.errors import InputError
from twin.io.text import MAX_CHARS

MAX_OPTIONS_WITHOUT_SEARCH = 12
MAX_LINES = 1000
"""No box needs more, since a request takes fewer settings, classes, faults or swept values than this."""


def field(label: str, control: Any, hint: str = "", *, hidden: bool = False) -> html.Div:
    """Return a control with its label above it and a hint below it."""
    parts = [html.Label(label, htmlFor=control.id), control, html.Small(hint)]
    if not isinstance(control, dcc.Dropdown):
        return html.Div(parts, className="field", hidden=hidden)
    # Dash names a dropdown by its value, which hides the label from a screen reader, so a group carries it.
    group: dict[str, Any] = {"role": "group", "aria-label": label}
    return html.Div(parts, className="field", hidden=hidden, **group)


def text_input(element_id: str, value: object = "", **props: Any) -> dcc.Input:
    """Return a one-line text box.

    Use it for numbers too. A browser's number box drops a wrong value silently, while text reaches the
    server, which can say what is wrong with it.
    """
    return dcc.Input(id=element_id, value="" if value is None else str(value), **props)


def text_area(element_id: str, value: str = "", **props: Any) -> dcc.Textarea:
    return dcc.Textarea(id=element_id, value=value, spellCheck=False, **props)


def dropdown(element_id: str, options: Any, value: str) -> dcc.Dropdown:
    """Return a single choice. The options are a list of values, or a dict from value to label."""
    searchable = len(options) > MAX_OPTIONS_WITHOUT_SEARCH
    return dcc.Dropdown(id=element_id, options=options, value=value, clearable=False, searchable=searchable)


def optional_dropdown(element_id: str, options: dict[str, str], value: str | None) -> dcc.Dropdown:
    """Return a single choice that may be left empty. The options map each value to its label."""
    searchable = len(options) > MAX_OPTIONS_WITHOUT_SEARCH
    return dcc.Dropdown(id=element_id, options=options, value=value, placeholder="", searchable=searchable)


def described_checklist(element_id: str, lines: dict[str, str], value: Sequence[str] = ()) -> dcc.Checklist:
    """Return a column of check boxes. Each is labelled with its value and the line that describes it."""
    options: Any = [
        {"value": name, "label": [html.Span(name), html.Small(line)]} for name, line in lines.items()
    ]
    return dcc.Checklist(id=element_id, options=options, value=list(value), className="described")


def checklist(element_id: str, options: Any, value: Sequence[str] = ()) -> dcc.Checklist:
    """Return a row of check boxes. The options are a list of values, or a dict from value to label."""
    return dcc.Checklist(id=element_id, options=options, value=list(value), inline=True)


def non_blank_lines(label: str, text: str | None) -> list[str]:
    """Return the lines of a box. Each is then parsed within limits of its own, so this limits the whole."""
    text = text or ""
    if len(text) > MAX_CHARS:
        raise InputError(f"{label} is over {MAX_CHARS:,} characters; shorten it")
    stripped = [line.strip() for line in text.splitlines()]
    lines = [line for line in stripped if line]
    if len(lines) > MAX_LINES:
        raise InputError(f"{label} has over {MAX_LINES:,} lines; shorten it")
    return lines


def parse_number(
    label: str, text: str | None, low: float = 0, high: float = 1e9, example: str = "2 or 0.5"
) -> float:
    """Return the number that a user typed, or raise an `InputError` that begins with the label."""
    try:
        value = float(text or "")
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise InputError(f"{label} must be a number, such as {example}, with no commas or unit")
    if not low <= value <= high:
        raise InputError(f"{label} must be a number from {low:,.0f} to {high:,.0f}")
    return value


def optional_number(label: str, text: str) -> float | None:
    return parse_number(label, text) if text else None


def parse_whole_number(label: str, text: str | None, low: float = 0, high: float = 1e9) -> int:
    value = parse_number(label, text, low, high, example=f"{min(max(low, 2), high):.0f}")
    if not value.is_integer():
        raise InputError(f"{label} must be a whole number")
    return int(value)


def number_text(value: float | None) -> str:
    """Return a number as a user would type it, or nothing for one that is not given."""
    return "" if value is None else f"{value:.12g}"
