"""The one shape into which every workload is turned."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

TurnValues = tuple[int, int, int, float, Sequence[int]]


class Turn(NamedTuple):
    input_tokens: int
    output_tokens: int
    hit_tokens: int = 0
    think_s: float = 0
    """After the previous answer."""
    blocks: Sequence[int] = ()
    """Ids of the prompt's blocks, each implying all before it. With them, hits are worked out, not given."""


class Trajectory(NamedTuple):
    turns: Iterable[TurnValues]
    start_s: float | None = None
    block_tokens: int = 0
