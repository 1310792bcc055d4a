"""Keeps users' and servers' text from acting on a terminal, or from forging a line of output or of a log."""

import logging
import re
import sys
from typing import Any

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""These are the C0 and C1 controls, line separators, overrides of direction, and lone surrogates."""


def printable(value: object) -> str:
    r"""Return the value as one line of text, with each control character spelt out, as in `\n` or `\x1b`."""
    return _CONTROL_CHARACTER.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def printable_lines(text: str) -> str:
    """Return the text with its line breaks, and with every other control character spelt out."""
    return "\n".join(map(printable, text.split("\n")))


def say(*fields: object) -> None:
    """Print one line on standard output. Several fields are separated by tabs."""
    print(*map(printable, fields), sep="\t", flush=True)


def warn(message: object) -> None:
    """Print one line on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def say_json(document: str) -> None:
    """Print a JSON document. Its strings may hold C1 controls as they are, so those are escaped."""
    for line in document.split("\n"):
        print(_CONTROL_CHARACTER.sub(lambda found: f"\\u{ord(found[0]):04x}", line))


class PrintableFormatter(logging.Formatter):
    """A record's message is one line. Only a traceback has more."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def formatException(self, exception: Any) -> str:
        return printable_lines(super().formatException(exception))
