"""Commands as the text of a POSIX shell script. Every value is quoted, so text stays text."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from textwrap import indent, wrap
from typing import NamedTuple

from twin.deploy.processes import Process

COMMENT_CHARS = 108
BAD_USAGE_EXIT_CODE = 2
GPUS_VARIABLE = "CUDA_VISIBLE_DEVICES"


class Variable(NamedTuple):
    """The user gives this value in the environment."""

    name: str


MODEL = Variable("MODEL")
Word = str | int | Variable
Option = tuple[Word, ...]
"""An option is a flag and its values."""


class Command(NamedTuple):
    program: Option
    options: list[Option]
    environment: Mapping[str, str | int] = {}

    def text(self) -> str:
        """Return the command with each option on a line of its own, and without its environment."""
        lines = [" ".join(map(_quoted, words)) for words in [self.program, *self.options]]
        return " \\\n  ".join(lines)


def gpus_of(process: Process) -> dict[str, str | int]:
    """Return the environment that confines a process to its GPUs."""
    return {GPUS_VARIABLE: ",".join(map(str, process.gpus))}


def comment(remarks: Iterable[str]) -> list[str]:
    """Return the lines of a comment, for a script or for YAML."""
    return [f"# {line}" for remark in remarks for line in wrap(remark, COMMENT_CHARS)]


def script(
    remarks: Iterable[str], required: Iterable[str], commands: Sequence[tuple[Process, Command]]
) -> str:
    """Return a script that becomes the process that its argument names. It needs the `required` variables."""
    lines = ["#!/bin/sh", *comment(remarks), "", "set -eu"]
    lines += [f': "${{{name}:?set it as README.md says}}"' for name in required]
    lines += ["", 'case "${1-}" in']
    for process, command in commands:
        lines += [f"{process.name})", f"  # Run this on {process.node}."]
        lines += [f"  export {name}={_quoted(value)}" for name, value in command.environment.items()]
        lines += [indent(f"exec {command.text()}", "  "), "  ;;"]
    usage = f"Name the process to start: {', '.join(process.name for process, _ in commands)}"
    lines += ["*)", f"  echo {_quoted(usage)} >&2", f"  exit {BAD_USAGE_EXIT_CODE}", "  ;;", "esac"]
    return "\n".join(lines) + "\n"


def _quoted(word: Word) -> str:
    if isinstance(word, Variable):
        return f'"${word.name}"'
    return shlex.quote(str(word))
