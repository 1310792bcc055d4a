"""Requests in the order in which they are sent, when every answer takes a set time."""

from array import array
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.errors import InputError
from twin.workloads.trajectory import Trajectory, Turn

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

NO_REQUEST = -1
MAX_REQUESTS = 20_000_000
MAX_BLOCK_IDS = 200_000_000
"""The work takes about 400 bytes for each request, and 30 for each block id."""


class Delays(NamedTuple):
    """These times separate an agent's turns."""

    ttft_s: float
    tpot_s: float
    max_think_s: float


@dataclass(frozen=True)
class Timeline:
    """Each field has an entry for each request, in the order of their times."""

    times_s: Floats
    input_tokens: Ints
    output_tokens: Ints
    hit_tokens: Ints
    """The trace says that this many tokens hit. Where it has block ids, those decide instead."""
    previous_turns: Ints
    """The same agent's turn before this one is the request with this index, or NO_REQUEST."""
    block_tokens: Ints
    """Each of the request's block ids stands for this many tokens. This is 0 if it has no ids."""
    blocks: list[Sequence[int]]
    classes: Ints
    """The request is in the workload class with this index."""

    def __len__(self) -> int:
        return len(self.times_s)


class TimelineBuilder:
    def __init__(self) -> None:
        self.times_s = array("d")
        self._counts = array("q")
        """Each request has its six whole numbers here, in the order of `Timeline`'s fields."""
        self._blocks: list[Sequence[int]] = []
        self._block_ids = 0

    def __len__(self) -> int:
        return len(self.times_s)

    def play(self, trajectory: Trajectory, start_s: float, delays: Delays, class_index: int) -> float:
        """Add an agent's turns and those of its sub-agents. Return when its own last answer ends."""
        unstarted = deque(trajectory.sub_agents)
        awaited_until_s = defaultdict[int | None, float](float)
        previous = NO_REQUEST
        now_s = start_s

        def start_sub_agents(answered_turns: int) -> None:
            while unstarted and unstarted[0].after_turns <= answered_turns:
                due = unstarted.popleft()
                begins_s = now_s + min(due.delay_s, delays.max_think_s)
                ends_s = self.play(due.trajectory, begins_s, delays, class_index)
                awaited_until_s[due.awaited_by_turn] = max(awaited_until_s[due.awaited_by_turn], ends_s)

        start_sub_agents(answered_turns=0)
        for number, turn in enumerate(trajectory.turns):
            now_s = max(now_s, awaited_until_s.get(number, 0))
            if number:
                now_s += min(turn.think_s, delays.max_think_s)
            previous = self._add(turn, now_s, previous, trajectory.block_tokens, class_index)
            now_s += delays.ttft_s + delays.tpot_s * turn.output_tokens
            start_sub_agents(answered_turns=number + 1)
        return now_s

    def timeline(self) -> Timeline:
        """Return the requests by time. Those of the same time stay in the order in which they were added."""
        times_s = np.array(self.times_s)
        order = np.argsort(times_s, kind="stable")
        columns = np.frombuffer(self._counts, np.int64).reshape(len(order), -1).T
        inputs, outputs, hits, previous, block_tokens, classes = (column[order] for column in columns)
        new_indexes = np.argsort(order)
        return Timeline(
            times_s=times_s[order],
            input_tokens=inputs,
            output_tokens=outputs,
            hit_tokens=hits,
            previous_turns=np.where(previous == NO_REQUEST, NO_REQUEST, new_indexes[previous]),
            block_tokens=block_tokens,
            blocks=[self._blocks[index] for index in order],
            classes=classes,
        )

    def _add(self, turn: Turn, time_s: float, previous: int, block_tokens: int, class_index: int) -> int:
        """Add a request, and return its index."""
        index = len(self.times_s)
        self._block_ids += len(turn.blocks)
        if index >= MAX_REQUESTS or self._block_ids > MAX_BLOCK_IDS:
            raise InputError(
                f"a cache curve takes up to {MAX_REQUESTS:,} requests and {MAX_BLOCK_IDS:,} block ids; "
                "use a part of the trace, or fewer agents"
            )
        self.times_s.append(time_s)
        self._counts.extend(
            (turn.input_tokens, turn.output_tokens, turn.hit_tokens, previous, block_tokens, class_index)
        )
        self._blocks.append(turn.blocks)
        return index
