"""The behaviour that `twinpath` and `twinpath-agent` share: bad input exits 2 with one message."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import typer
from pydantic import ValidationError
from typer.core import TyperGroup

from twin.errors import InputError, explain
from twin.io.terminal import printable, warn

BAD_INPUT_EXIT_CODE = 2


class InputErrorGroup(TyperGroup):
    """A group of commands that prints an InputError as one line, with no traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            warn(f"error: {error}")
            raise typer.Exit(BAD_INPUT_EXIT_CODE) from None
        except typer.BadParameter as error:
            # Typer checks an option's value with Pydantic, and passes its wording on.
            if isinstance(error.__cause__, ValidationError):
                error.message = printable(explain(error.__cause__))
            raise


def command_line(help_text: str) -> typer.Typer:
    return typer.Typer(
        cls=InputErrorGroup,
        help=help_text,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )


def require_writable(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse an output that cannot be a file, or that would overwrite another of the command's files.

    `outputs` has the path of each option. Call this before long work, so that none is lost.
    """
    for option, path in outputs.items():
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise InputError(f"{option} {path}: name a file in a folder that exists")
    require_distinct(outputs, inputs)


def require_distinct(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse an output that is the same file as an input, or as another output."""
    uses = {path: "which this command reads" for path in inputs if path}
    for option, output in outputs.items():
        if output is None:
            continue
        for path, use in uses.items():
            if _is_same_file(output, path):
                raise InputError(f"{option} {output} would overwrite {path}, {use}; name another file")
        uses[output] = f"which {option} writes"


def _is_same_file(first: Path, second: Path) -> bool:
    """Compare through links. A device such as /dev/null holds nothing to lose, so it may be shared."""
    try:
        return first.samefile(second) and first.is_file()
    except OSError:  # One of them does not exist yet.
        return os.path.realpath(first) == os.path.realpath(second)
