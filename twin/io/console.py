"""The behaviour that `twinpath` and `twinpath-agent` share: bad input exits 2 with one message."""

import sys
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from twin.errors import InputError

BAD_INPUT_EXIT_CODE = 2


class _InputErrorGroup(TyperGroup):
    """A group of commands that prints an InputError as one line, with no traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(BAD_INPUT_EXIT_CODE) from None


def command_line(help_text: str) -> typer.Typer:
    return typer.Typer(
        cls=_InputErrorGroup,
        help=help_text,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )


def require_writable(option: str, path: Path | None) -> None:
    """Refuse an output path that cannot be a file. Call this before long work, so that none is lost."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"{option} {path}: name a file in a folder that exists")
