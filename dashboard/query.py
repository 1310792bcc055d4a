"""The query string of a page's URL."""

from urllib.parse import parse_qs

Query = dict[str, list[str]]


def parse_query(search: str | None) -> Query:
    """Parse `dcc.Location.search`, which starts with a question mark."""
    return parse_qs((search or "").lstrip("?"))


def query_value(query: Query, key: str, default: str = "") -> str:
    """Return the first value that the query gives for the key."""
    values = query.get(key)
    return values[0] if values else default
