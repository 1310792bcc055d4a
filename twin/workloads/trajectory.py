"""The one form that every workload takes: trajectories, each a sequence of one agent's turns."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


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


_turn_of = partial(tuple.__new__, Turn)
"""This is `Turn._make` without its call of Python code, which a run would make for every request."""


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
            hit_blocks = len(cached_blocks.intersection(turn.blocks))
            hit_tokens = min(turn.input_tokens, hit_blocks * trajectory.block_tokens)
            cached_blocks.update(turn.blocks)
        yield PromptTokens(turn.input_tokens, hit_tokens)


class TurnTable:
    """One trajectory's turns, stored by column at 12 or 20 bytes a turn, since a run may hold millions.

    Iterating over the table makes each `Turn` as it is needed.
    """

    __slots__ = ("hit_tokens", "input_tokens", "output_tokens", "think_s")

    def __init__(self, input_tokens: ArrayLike, output_tokens: ArrayLike, hit_tokens: ArrayLike) -> None:
        self.input_tokens = _int_column(input_tokens)
        self.output_tokens = _int_column(output_tokens)
        self.hit_tokens = _int_column(hit_tokens)
        self.think_s: array[float] | None = None

    @property
    def block_tokens(self) -> int:
        """This is 0 unless the turns have block ids."""
        return 0

    def trajectory(self, first_turn: int = 0) -> Trajectory:
        turns = self.starting_at(first_turn) if first_turn else self
        return Trajectory(turns, block_tokens=self.block_tokens)

    def set_think_times(self, think_s: ArrayLike) -> None:
        self.think_s = array("d", np.asarray(think_s, np.double).tobytes())

    def append(self, turn: Turn) -> None:
        """Add a turn that has no block ids."""
        if self.think_s is None:
            self.think_s = array("d", repeat(0.0, len(self)))
        self.input_tokens.append(turn.input_tokens)
        self.output_tokens.append(turn.output_tokens)
        self.hit_tokens.append(turn.hit_tokens)
        self.think_s.append(turn.think_s)

    def __len__(self) -> int:
        return len(self.input_tokens)

    def __iter__(self) -> Iterator[Turn]:
        return map(_turn_of, self._rows())

    def starting_at(self, first_turn: int) -> Iterator[Turn]:
        """Yield the turns from index `first_turn` on, without making those before it."""
        return map(_turn_of, islice(self._rows(), first_turn, None))

    def _rows(self) -> Iterator[tuple[int, int, int, float, Sequence[int]]]:
        """Return each turn's values in the order of `Turn`'s fields."""
        think_s = repeat(0.0) if self.think_s is None else self.think_s
        return zip(
            self.input_tokens, self.output_tokens, self.hit_tokens, think_s, self._blocks(), strict=False
        )

    def _blocks(self) -> Iterable[Sequence[int]]:
        return repeat(())


def _int_column(values: ArrayLike) -> "array[int]":
    """Return the values as an `array`, which yields plain ints and has less overhead than NumPy's."""
    return array("i", np.asarray(values, np.intc).tobytes())
