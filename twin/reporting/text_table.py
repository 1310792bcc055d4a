"""A table of text, which the terminal, the dashboard and the HTML reports each draw in their own way."""

from collections.abc import Sequence
from typing import NamedTuple


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    numeric_columns: Sequence[int] = ()
    """The columns at these positions hold figures, which line up on the right."""

    def transposed(self) -> "TextTable":
        """Return the table with its first column as the headings, and a column for each of its rows."""
        headings, *rows = (list(column) for column in zip(self.headings, *self.rows, strict=True))
        return TextTable(headings, rows, numeric_columns=range(1, len(headings)))
