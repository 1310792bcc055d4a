"""Shared constants, and figures formatted for people to read. An unknown figure is a dash, never a zero."""

from collections.abc import Sequence
from math import floor, log10

UNKNOWN = "-"
MAX_PORT = 65535
MIB = 2**20

_ROUNDS_TO_1000 = 999.5
"""From here on, three significant digits would print as 1e+03, so the next unit is used."""
_SHORTEST_SHOWN_S = 1e-4


def seconds(value: float | None) -> str:
    """Format a time as `12.3 ms`, `4.56 s` or `7,890 s`."""
    if value is None:
        return UNKNOWN
    if value < _SHORTEST_SHOWN_S:
        return "0 ms"
    if value < _ROUNDS_TO_1000 / 1000:
        return f"{value * 1000:.3g} ms"
    if value < 100:
        return f"{value:.3g} s"
    return f"{value:,.0f} s"


def size(value: float | None, per: str = "") -> str:
    """Format bytes in decimal units, as `1.23 GB`, or with `per="/s"` as `1.23 GB/s`."""
    if value is None:
        return UNKNOWN
    for prefix in ("", "k", "M", "G", "T"):
        if value < _ROUNDS_TO_1000:
            return f"{value:.3g} {prefix}B{per}"
        value /= 1000
    return f"{value:,.2f} PB{per}"


def number(value: float | None, digits: int = 0) -> str:
    """Format a number with thousands separators, and `digits` decimal places."""
    if value is None:
        return UNKNOWN
    return f"{value:,.{digits}f}"


def per_second(value: float | None, digits: int = 1) -> str:
    """Format a rate with `digits` decimal places, or with as many as show two significant digits."""
    if value and abs(value) < 1:
        digits = max(digits, 1 - floor(log10(abs(value))))
    return number(value, digits)


def share(part: float | None, whole: float | None = 1) -> str:
    """Format `part / whole` as a percentage. A share of nothing is unknown."""
    if part is None or not whole:
        return UNKNOWN
    return f"{part / whole:.1%}"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as `1 node` or `2 nodes`."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def listed(things: Sequence[str], most: int | None = None) -> str:
    """Join things as a sentence lists them, as `a, b and c`. Past `most`, it is `a, b and 3 others`."""
    if most is not None and len(things) > most:
        things = [*things[: most - 1], counted(len(things) - most + 1, "other")]
    *others, last = things
    return f"{', '.join(others)} and {last}" if others else last


def uncapitalised(title: str) -> str:
    """Return a title as it reads in the middle of a sentence."""
    return title[:1].lower() + title[1:]
