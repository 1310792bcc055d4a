"""Tables, and paging through long ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from dash import dcc, html
from django.db.models import Model, QuerySet

from dashboard.query import Query, query_value
from dashboard.widgets import placeholder, row

ROWS_PER_PAGE = 40
MAX_COLUMNS_ON_A_PHONE = 3
"""On a phone, each row of a wider table becomes a block, in which each cell has its own heading."""
MAX_PAGE_DIGITS = 7
"""A longer page number is ignored, so that no offset can overflow in the database."""

ModelT = TypeVar("ModelT", bound=Model)


@dataclass(frozen=True)
class NumericColumn:
    """A column of figures, which are aligned to the right."""

    heading: str


Column = str | NumericColumn


def table(columns: Sequence[Column], rows: Iterable[Sequence[Any]], if_empty: str = "None.") -> html.Div:
    """Return a table with one cell for each column in each row, or the `if_empty` text if there is no row."""
    body = [_body_row(columns, values) for values in rows]
    if not body:
        return placeholder(if_empty)
    head = html.Tr([html.Th(_heading_of(column), className=_class_of(column)) for column in columns])
    classes = "table wide" if len(columns) > MAX_COLUMNS_ON_A_PHONE else "table"
    return html.Div(html.Table([html.Thead(head), html.Tbody(body)]), className=classes)


def left_out_note(total: int, most_shown: int, advice: str = "") -> html.Small:
    """Return the line under a table that shows only its first rows. It is empty if those are all."""
    left_out = total - most_shown
    if left_out <= 0:
        return html.Small()
    return html.Small(f"{left_out:,} more {'is' if left_out == 1 else 'are'} not shown. {advice}".strip())


def _body_row(columns: Sequence[Column], values: Sequence[Any]) -> html.Tr:
    cells = []
    for column, value in zip(columns, values, strict=True):
        heading: dict[str, Any] = {"data-heading": _heading_of(column)}
        cells.append(html.Td(value, className=_class_of(column), **heading))
    return html.Tr(cells)


def _heading_of(column: Column) -> str:
    return column.heading if isinstance(column, NumericColumn) else column


def _class_of(column: Column) -> str | None:
    return "numeric" if isinstance(column, NumericColumn) else None


def paginate(newest_first: QuerySet[ModelT], query: Query, path: str) -> tuple[list[ModelT], html.Div]:
    """Return the page of rows that the query names, and links to the pages before and after it."""
    page = _page_number(query)
    start = (page - 1) * ROWS_PER_PAGE
    # One extra row shows whether there is a next page. Django's Paginator would count the whole table.
    rows = list(newest_first[start : start + ROWS_PER_PAGE + 1])
    links = []
    if page > 1:
        links.append(_page_link("Newer", path, query, page - 1))
    if len(rows) > ROWS_PER_PAGE:
        links.append(_page_link("Older", path, query, page + 1))
    return rows[:ROWS_PER_PAGE], row(*links)


def _page_number(query: Query) -> int:
    text = query_value(query, "page")
    if not text.isdecimal() or len(text) > MAX_PAGE_DIGITS:
        return 1
    return max(1, int(text))


def _page_link(label: str, path: str, query: Query, page: int) -> dcc.Link:
    search = urlencode(query | {"page": [str(page)]}, doseq=True)
    return dcc.Link(label, href=f"{path}?{search}")
