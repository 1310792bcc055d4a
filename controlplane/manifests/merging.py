"""This module merges two people's edits of one JSON document."""

from typing import Any, NamedTuple

from controlplane.changes import named_parts
from controlplane.replies import Json

_ABSENT = object()


class Clash(NamedTuple):
    """Both have changed the value at this dotted key, in different ways."""

    key: str
    theirs: Any

    def __str__(self) -> str:
        is_short = isinstance(self.theirs, str | int | float)
        return f"{self.key} to {self.theirs}" if is_short else self.key


def merge(base: Json, mine: Json, theirs: Json) -> tuple[Json, list[Clash]]:
    """Return the document with both sets of changes, and the keys at which they clash. There, mine wins."""
    clashes: list[Clash] = []
    return _merged(base, mine, theirs, [], clashes), clashes


def _merged(base: Any, mine: Any, theirs: Any, path: list[str], clashes: list[Clash]) -> Any:
    if mine in (base, theirs):
        return theirs
    if theirs == base:
        return mine
    old = {} if base is _ABSENT else named_parts(base)
    my_parts = named_parts(mine)
    their_parts = named_parts(theirs)
    if old is None or my_parts is None or their_parts is None:
        clashes.append(Clash(".".join(path), theirs))
        return mine

    parts = {}
    for name in their_parts | my_parts:
        old_part = old.get(name, _ABSENT)
        my_part = my_parts.get(name, _ABSENT)
        their_part = their_parts.get(name, _ABSENT)
        part = _merged(old_part, my_part, their_part, [*path, name], clashes)
        if part is not _ABSENT:
            parts[name] = part
    return list(parts.values()) if isinstance(mine, list) else parts
