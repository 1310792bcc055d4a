"""The one form that every workload takes: trajectories, each a sequence of one agent's turns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from struct import Struct
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Turn(NamedTuple):
    """A turn is one request of an agent, and the wait before it."""

    input_tokens: int
    output_tokens: int
    hit_tokens: int = 0
    """This many of the input tokens are in the prefix cache."""
    think_s: float = 0
    """The agent waits this long after its previous answer, and after any sub-agents that it awaits."""
    blocks: Sequence[int] = ()
    """Each id names a block of the prompt and all before it. A turn with ids has its hit worked out."""


_ROW = Struct("=iiid")
_ROW_DTYPE = np.dtype(
    [("input_tokens", "i4"), ("output_tokens", "i4"), ("hit_tokens", "i4"), ("think_s", "f8")]
)
"""These both describe a `Turn` with no block ids, as a `TurnTable` packs it."""


class CachedHistory(NamedTuple):
    """These tiers still hold the history of an agent that was at work before the run."""

    in_hbm: bool = True
    in_dram: bool = True
    in_store: bool = True


class Trajectory(NamedTuple):
    turns: Iterable[Turn]
    start_s: float | None = None
    """The trace gives this time for the first turn, if it has times."""
    block_tokens: int = 0
    """Each id in a turn's `blocks` stands for this many tokens. It is 0 where turns have no ids."""
    sub_agents: Sequence["SubAgent"] = ()
    """The agent starts these, in this order."""
    is_sub_agent: bool = False
    """Another trajectory starts this one, so it has no start of its own."""
    earlier_history: CachedHistory | None = None
    """These are the last turns of an agent that was at work before the run, whose history is cached here."""


class SubAgent(NamedTuple):
    """A sub-agent is a trajectory that another starts between two of its turns."""

    trajectory: Trajectory
    after_turns: int
    """The parent starts it once it has the answers to this many turns."""
    delay_s: float = 0
    """The sub-agent sends its first turn this much later."""
    awaited_by_turn: int | None = None
    """The parent's turn with this index waits for its last answer. None waits for one in the background."""


def with_sub_agents(trajectories: Iterable[Trajectory]) -> Iterator[Trajectory]:
    """Yield each trajectory, and after it those of its sub-agents, at any depth."""
    # This does not recurse, since a long conversation that keeps branching is nested as deep as it is long.
    stack = list(trajectories)[::-1]
    while stack:
        trajectory = stack.pop()
        yield trajectory
        stack += [sub_agent.trajectory for sub_agent in reversed(trajectory.sub_agents)]


class PromptTokens(NamedTuple):
    input_tokens: int
    hit_tokens: int


def prompts_of(trajectory: Trajectory, cached_blocks: set[int]) -> Iterator[PromptTokens]:
    """Yield each turn's prompt and cached tokens, and add the turn's blocks to `cached_blocks`."""
    for turn in trajectory.turns:
        hit_tokens = turn.hit_tokens
        if turn.blocks:
            blocks = set(turn.blocks)
            cached_before = len(cached_blocks)
            cached_blocks |= blocks
            new_blocks = len(cached_blocks) - cached_before
            hit_tokens = min(turn.input_tokens, (len(blocks) - new_blocks) * trajectory.block_tokens)
        yield PromptTokens(turn.input_tokens, hit_tokens)


class TurnTable:
    """One trajectory's turns, packed in rows of 20 bytes, since a run may hold millions.

    Iterating over the table makes each `Turn` as it is needed.
    """

    __slots__ = ("_packed",)

    def __init__(self, input_tokens: ArrayLike, output_tokens: ArrayLike, hit_tokens: ArrayLike) -> None:
        rows = np.zeros(np.size(input_tokens), _ROW_DTYPE)
        rows["input_tokens"] = input_tokens
        rows["output_tokens"] = output_tokens
        rows["hit_tokens"] = hit_tokens
        self._packed = bytearray(rows.tobytes())

    @property
    def input_tokens(self) -> NDArray[np.int64]:
        return self._rows()["input_tokens"].astype(np.int64)

    @property
    def output_tokens(self) -> NDArray[np.int64]:
        return self._rows()["output_tokens"].astype(np.int64)

    @property
    def hit_tokens(self) -> NDArray[np.int64]:
        return self._rows()["hit_tokens"].astype(np.int64)

    @property
    def think_s(self) -> NDArray[np.float64]:
        return self._rows()["think_s"].astype(np.float64)

    @property
    def block_tokens(self) -> int:
        """This is 0 unless the turns have block ids."""
        return 0

    def trajectory(self, first_turn: int = 0) -> Trajectory:
        turns = self.starting_at(first_turn) if first_turn else self
        return Trajectory(turns, block_tokens=self.block_tokens)

    def set_think_times(self, think_s: ArrayLike) -> None:
        self._rows()["think_s"] = think_s

    def append(self, turn: Turn) -> None:
        """Add a turn that has no block ids."""
        self._packed += _ROW.pack(turn.input_tokens, turn.output_tokens, turn.hit_tokens, turn.think_s)

    def __len__(self) -> int:
        return len(self._packed) // _ROW.size

    def __iter__(self) -> Iterator[Turn]:
        return self.starting_at(0)

    def starting_at(self, first_turn: int) -> Iterator[Turn]:
        """Yield the turns from index `first_turn` on, without making those before it."""
        rest = self._packed[first_turn * _ROW.size :] if first_turn else self._packed
        return starmap(Turn, _ROW.iter_unpack(rest))

    def _rows(self) -> NDArray[np.void]:
        return np.frombuffer(self._packed, _ROW_DTYPE)
