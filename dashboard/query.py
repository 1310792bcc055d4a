"""The query string of a page's URL."""

from urllib.parse import parse_qs

from twin.errors import InputError

MAX_ID_DIGITS = 18
"""A longer number could overflow in the database."""

Query = dict[str, list[str]]


def parse_query(search: str | None) -> Query:
    """Parse `dcc.Location.search`, which starts with a question mark."""
    return parse_qs((search or "").lstrip("?"))


def query_value(query: Query, key: str, default: str = "") -> str:
    """Return the first value that the query gives for the key."""
    values = query.get(key)
    return values[0] if values else default


def whole_number(text: str) -> int:
    """Return an id or a position that an address gives."""
    if not text.isdecimal() or len(text) > MAX_ID_DIGITS:
        raise InputError(f"the address has {text!r:.40} where a number should be")
    return int(text)
