"""What the pages are made of. Text is only ever a component's child, so it is never markup."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from dash import dcc, html
from django.db.models import QuerySet

from dashboard.context import Query, first
from twin.errors import InputError
from twin.units import UNKNOWN

PAGE_ROWS = 40
_BASES = {
    "simulated": "From the twin, not from hardware",
    "emulated": "From stand-in engines that the twin paces, not from GPUs",
    "estimated": "Worked out from a model, not measured",
    "measured": "Reported by agents on real hosts",
    "steered": "Something follows this cluster's plans",
    "observed": "Nothing follows this cluster's plans, so every control is advice",
}


def heading(title: str, *beside: Any, lead: str = "") -> html.Div:
    return html.Div(
        [html.H1(title), html.Small(lead), html.Div(list(beside), className="row")], className="heading"
    )


def card(title: str, *children: Any, note: str = "", basis: str = "", **props: Any) -> html.Section:
    top = html.Div(
        [html.H2(title), *([badge(basis)] if basis else []), html.Small(note)], className="caption"
    )
    return html.Section([top, *children], **props)


def badge(word: str, **props: Any) -> html.Span:
    return html.Span(word, className=f"badge {word}", title=_BASES.get(word), **props)


def state(text: str, tone: str) -> html.Span:
    """Its mark differs in shape as well as in colour."""
    return html.Span(text, className=f"state {tone}")


def grid(*children: Any, kind: str = "halves") -> html.Div:
    return html.Div(list(children), className=f"grid {kind}")


def row(*children: Any) -> html.Div:
    return html.Div([child for child in children if child is not None], className="row")


def empty(title: str, *children: Any) -> html.Div:
    return html.Div([html.H2(title), *children], className="empty")


def bullets(lines: Iterable[str]) -> html.Ul:
    return html.Ul([html.Li(_capitalised(line)) for line in lines])


def _capitalised(line: str) -> str:
    """Capitalise a line, unless it starts with a name such as `keep_in` or `prefill-node`."""
    first_word = line.partition(" ")[0]
    is_name = "_" in first_word or " " not in line[:9]
    return line if is_name else line[:1].upper() + line[1:]


def table(
    headings: Sequence[str], rows: Iterable[Sequence[Any]], none: str = "None.", figures: Iterable[int] = ()
) -> html.Div:
    """`figures` are the columns that align right."""
    right = set(figures)

    def line(cell: Any, values: Sequence[Any]) -> html.Tr:
        return html.Tr(
            [
                cell(value, className="figure") if at in right else cell(value)
                for at, value in enumerate(values)
            ]
        )

    if not (body := [line(html.Td, values) for values in rows]):
        return html.Div(none, className="none")
    return html.Div(html.Table([html.Thead(line(html.Th, headings)), html.Tbody(body)]), className="table")


def paged(rows: QuerySet[Any], query: Query, path: str) -> tuple[list[Any], html.Div]:
    """The page of them that the URL names, and links to its neighbours."""
    text = first(query, "page", "1")
    page = max(1, int(text)) if text.isdecimal() and len(text) < 8 else 1
    found = list(rows[(page - 1) * PAGE_ROWS : page * PAGE_ROWS + 1])
    others = {"Newer": page - 1} if page > 1 else {}
    others |= {"Older": page + 1} if len(found) > PAGE_ROWS else {}
    links = [
        dcc.Link(name, href=f"{path}?{urlencode(query | {'page': [str(to)]}, doseq=True)}")
        for name, to in others.items()
    ]
    return found[:PAGE_ROWS], row(*links)


def field(label: str, control: Any, hint: str = "") -> html.Div:
    caption = html.Label(label, htmlFor=control.id) if isinstance(control.id, str) else html.Span(label)
    return html.Div([caption, control, html.Small(hint)], className="field")


def text(name: str, value: object = "", **props: Any) -> dcc.Input:
    """Numbers too are typed as text, so that a wrong one reaches the server and is named."""
    return dcc.Input(id=name, value="" if value is None else str(value), **props)


def lines(name: str, value: str = "", **props: Any) -> dcc.Textarea:
    return dcc.Textarea(id=name, value=value, spellCheck=False, **props)


def choice(name: str, options: Any, value: str) -> dcc.Dropdown:
    return dcc.Dropdown(id=name, options=options, value=value, clearable=False, searchable=len(options) > 12)


def ticks(name: str, options: Any, value: Sequence[str] = ()) -> dcc.Checklist:
    return dcc.Checklist(id=name, options=options, value=list(value), inline=True)


def filled(typed: str | None) -> list[str]:
    return [line.strip() for line in (typed or "").splitlines() if line.strip()]


def number_in(label: str, typed: str | None, low: float = 0, high: float = 1e9) -> float:
    try:
        if low <= (value := float(typed or "")) <= high:
            return value
    except ValueError:
        pass
    raise InputError(f"{label} must be a plain number from {low:,.0f} to {high:,.0f}")


def command(line: str) -> html.Div:
    return html.Div([html.Pre(line), dcc.Clipboard(content=line, title="Copy")], className="command")


def moment(at: float | datetime | None) -> str:
    if at is None:
        return UNKNOWN
    return f"{at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}"
