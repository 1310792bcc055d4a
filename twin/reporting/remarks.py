"""Merging what several runs say of themselves, such as their warnings, into one list."""

import re
from collections.abc import Callable, Hashable, Sequence

MAX_NAMED_RUNS = 3
_FIGURE = re.compile(r"((?<![\w.=/-])\d+(?:,\d{3})*(?:\.\d+)?(?:%| m?s\b|(?![\w-])))")
"""A figure is a number with any unit of time. Digits in a name, such as h200 or prefill-0, are not."""


def merged_remarks(labels: Sequence[str], remarks: Sequence[Sequence[str]]) -> list[str]:
    """Return each remark once. Those of every run come first, and the others name their runs."""
    return _merged(labels, remarks, kind_of=lambda line: line)


def merged_warnings(labels: Sequence[str], warnings: Sequence[Sequence[str]]) -> list[str]:
    """Merge as `merged_remarks` does, and give lines that differ only in figures once, with their spans."""
    return _merged(labels, warnings, kind_of=lambda line: tuple(_FIGURE.split(line)[::2]))


def _merged(
    labels: Sequence[str], remarks: Sequence[Sequence[str]], kind_of: Callable[[str], Hashable]
) -> list[str]:
    lines_of: dict[Hashable, list[str]] = {}
    runs_of: dict[Hashable, dict[int, str]] = {}
    for position, (label, lines) in enumerate(zip(labels, remarks, strict=True)):
        for line in lines:
            lines_of.setdefault(kind_of(line), []).append(line)
            runs_of.setdefault(kind_of(line), {})[position] = label
    shared = []
    others = []
    for kind, runs in runs_of.items():
        line = _with_spans(lines_of[kind])
        if len(runs) == len(labels):
            shared.append(line)
        else:
            others.append(f"{_named(list(runs.values()))}: {line}")
    return shared + others


def _with_spans(lines: list[str]) -> str:
    """Return one line for several with the same words. A figure that differs becomes `93% to 99%`."""
    pieces = []
    for variants in zip(*map(_FIGURE.split, lines), strict=True):
        if len(set(variants)) == 1:
            pieces.append(variants[0])
        else:
            pieces.append(f"{min(variants, key=_size_of)} to {max(variants, key=_size_of)}")
    return "".join(pieces)


def _size_of(figure: str) -> float:
    number, _, unit = figure.removesuffix("%").partition(" ")
    return float(number.replace(",", "")) / (1000 if unit == "ms" else 1)


def _named(labels: list[str]) -> str:
    named = "; ".join(labels[:MAX_NAMED_RUNS])
    unnamed = len(labels) - MAX_NAMED_RUNS
    return f"{named} and {unnamed} more" if unnamed > 0 else named
