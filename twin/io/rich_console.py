"""The Rich console on which both commands print their tables."""

from typing import Any

from rich.console import Console
from rich.text import Text

from twin.io.terminal import printable


class PlainConsole(Console):
    """A string, alone or in a table, is printed as one line of text: never as markup, or as a control code.

    Give a `Text` to have line breaks.
    """

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)
