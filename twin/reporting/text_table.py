"""A table of text, which the terminal, the dashboard and the HTML reports each draw in their own way."""

from collections.abc import Collection
from typing import NamedTuple

MAX_TRANSPOSED_ROWS = 6


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    numeric_headings: Collection[str] = ()
    """The columns under these headings hold figures, which line up on the right."""
    marked_row: int | None = None
    """The row at this position is the recommended one."""

    def narrowed(self) -> "TextTable":
        """Return the table on its side if it has only a few rows and more columns, or else as it is."""
        rows_with_headings = len(self.rows) + 1
        if (
            self.marked_row is not None
            or len(self.rows) > MAX_TRANSPOSED_ROWS
            or rows_with_headings >= len(self.headings)
        ):
            return self
        headings, *rows = (list(column) for column in zip(self.headings, *self.rows, strict=True))
        return TextTable(headings, rows, numeric_headings=headings[1:])
