"""Loads YAML that may be of any size. The parser's events are checked first, so a refusal builds nothing."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from twin.errors import InputError
from twin.io.limits import require_depth, require_no_nul, require_value_count, too_deep

MAX_EXPANDED_CHARS = 16 * 2**20
MAX_NUMBER_CHARS = 256
"""YAML has numbers in base 60, as in 1:30, and the time to build one grows with the square of its length."""
_TOO_DEEP_FOR_LIBYAML = "exceeded maximum nesting depth"
"""libyaml reads ahead of its events, so a long run of brackets meets its own limit first."""
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_LIKE_A_SPACE = {"\t": "a tab", "\u00a0": "a no-break space"}
_LIKE_A_NUMBER = re.compile(r"[-+]?(0x[0-9a-fA-F_]+|0b[01_]+|[0-9][0-9_:.]*)")


def load_yaml(text: str | bytes, where: str) -> Any:
    """Return the document as plain data. An error's message calls the text `where`."""
    try:
        check = _LimitCheck(where)
        for event in yaml.parse(text, yaml.CSafeLoader):
            check.add(event)
        return yaml.load(text, yaml.CSafeLoader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        if error.problem == _TOO_DEEP_FOR_LIBYAML:
            raise too_deep(where) from None
        raise InputError(f"{where} does not parse: {_problem_of(error, text)}") from None
    except (yaml.YAMLError, ValueError) as error:
        reason_on_one_line = " ".join(str(error).split())
        raise InputError(f"{where} does not parse: {reason_on_one_line}") from None
    except (LookupError, AttributeError):  # PyYAML raises these for the likes of `!!bool maybe`.
        raise InputError(f"{where} does not parse: a value is not of the type that its tag names") from None


class _Size(NamedTuple):
    """An alias stands for this much."""

    values: int
    chars: int
    levels: int


@dataclass
class _OpenCollection:
    anchor: str | None
    is_mapping: bool
    values_before: int
    chars_before: int
    levels: int = 1
    children: int = 0


class _LimitCheck:
    """Adds up a document as it would be with its aliases written out, and raises at the first excess."""

    def __init__(self, where: str) -> None:
        self._where = where
        self._values = 0
        self._chars = 0
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str | None, _Size] = {}

    def add(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            self._add_scalar(event)
        elif isinstance(event, yaml.AliasEvent):
            self._add_alias(event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._begin(event)
        elif isinstance(event, yaml.CollectionEndEvent):
            self._end()

    def _add_scalar(self, event: yaml.ScalarEvent) -> None:
        require_no_nul(event.value, self._where)
        if len(event.value) > MAX_NUMBER_CHARS and _is_number(event):
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{self._where}, line {line} has a number of over {MAX_NUMBER_CHARS} characters")
        size = _Size(values=1, chars=len(event.value), levels=1)
        self._anchors[event.anchor] = size
        self._count(size._replace(values=0) if self._is_at_key() else size)
        self._note_child(size.levels)

    def _add_alias(self, anchor: str | None) -> None:
        if any(collection.anchor == anchor for collection in self._open):
            raise InputError(f"{self._where} is nested too deeply: the alias {anchor} is inside its anchor")
        if size := self._anchors.get(anchor):  # The loader reports an alias that has no anchor.
            self._count(size)
            self._note_child(size.levels)

    def _begin(self, event: yaml.CollectionStartEvent) -> None:
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        collection = _OpenCollection(event.anchor, is_mapping, self._values, self._chars)
        self._count(_Size(values=1, chars=0, levels=1))
        self._open.append(collection)

    def _end(self) -> None:
        ended = self._open.pop()
        values = self._values - ended.values_before
        self._anchors[ended.anchor] = _Size(values, self._chars - ended.chars_before, ended.levels)
        self._note_child(ended.levels)

    def _is_at_key(self) -> bool:
        return bool(self._open) and self._open[-1].is_mapping and self._open[-1].children % 2 == 0

    def _count(self, size: _Size) -> None:
        self._values += size.values
        self._chars += size.chars
        require_depth(len(self._open) + size.levels, self._where)
        require_value_count(self._values, self._where)
        if self._chars > MAX_EXPANDED_CHARS:
            raise InputError(
                f"{self._where} is over {MAX_EXPANDED_CHARS:,} characters, with its aliases written out"
            )

    def _note_child(self, levels: int) -> None:
        if self._open:
            parent = self._open[-1]
            parent.children += 1
            parent.levels = max(parent.levels, levels + 1)


def _is_number(event: yaml.ScalarEvent) -> bool:
    is_plain, _ = event.implicit
    return event.tag in _NUMBER_TAGS or (is_plain and _LIKE_A_NUMBER.fullmatch(event.value) is not None)


def _problem_of(error: yaml.MarkedYAMLError, text: str | bytes) -> str:
    """Say where the YAML goes wrong and what to look for. The parser's own words name its inner tokens."""
    hint = "check the indentation, and that each bracket and quote is closed"
    if isinstance(error, yaml.constructor.ConstructorError):
        hint = "only plain keys and values are allowed"
    mark = error.problem_mark or error.context_mark
    if mark is None:
        return hint
    lines = (text.decode(errors="replace") if isinstance(text, bytes) else text).splitlines() or [""]
    number = min(mark.line + 1, len(lines))
    line = lines[number - 1]
    # libyaml puts the end of the text on a line of its own.
    column = mark.column if mark.line < len(lines) else len(line)
    for character, name in _LIKE_A_SPACE.items():
        if character in line:
            hint = f"that line has {name}, where YAML may need a plain space"
    return f"it is not valid YAML at line {number}, column {column + 1}; {hint}"
