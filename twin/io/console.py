"""What both commands share: bad input exits 2 with one message."""

import sys
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from twin.errors import InputError


class _Group(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None


def require_writable(option: str, path: Path | None) -> None:
    """Before the work, so that none is lost."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"{option} {path}: name a file in a folder that exists")


def command_line(help_text: str) -> typer.Typer:
    return typer.Typer(
        cls=_Group, help=help_text, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
