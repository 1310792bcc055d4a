"""Trajectories for a steady population: a fixed number of agents, each replaced when it ends."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from twin.specs.workload import Workload
from twin.workloads.generate import generate_turns
from twin.workloads.trajectory import CachedHistory, Trajectory

MAX_SAMPLE_TRAJECTORIES = 512

TYPICAL_TTFT_S = 2
TYPICAL_TPOT_S = 0.025
"""The typical latencies only say how much likelier an agent is to be in a long turn than in a short one."""

START_SPREAD_S = 1
"""Agents that join together are spread over this time, plus their mean pause."""


class MidwayStart(NamedTuple):
    """An agent plays `trajectory`, which is the rest of a longer one, after `delay_s`."""

    trajectory: Trajectory
    delay_s: float


class SteadyTrajectories:
    """The source of a steady population's trajectories. It has no clock, so any simulator can use it."""

    def __init__(self, workload: Workload, seed: int, block_tokens: int) -> None:
        self._pause_s = workload.pause_s
        self._rng = np.random.default_rng(seed)
        sample_size = min(workload.agents, MAX_SAMPLE_TRAJECTORIES)
        self._stream = generate_turns(workload.model_copy(update={"agents": sample_size}), seed, block_tokens)
        self._sample = list(islice(self._stream, sample_size))

    def next_whole(self) -> Trajectory:
        """Return a new trajectory from its first turn, as for the agent that replaces one that has ended."""
        return next(self._stream).trajectory()

    def start_midway(self, count: int) -> list[MidwayStart]:
        """Return starts for `count` agents, at the turns where agents would be found after running for ever.

        The sample's turns are laid end to end in time, and the agents are spaced evenly along that line.
        """
        outputs = np.concatenate([turns.output_tokens for turns in self._sample])
        turn_durations_s = self._pause_s + TYPICAL_TTFT_S + TYPICAL_TPOT_S * outputs
        turn_ends_s = turn_durations_s.cumsum()
        shares_of_line = (self._rng.permutation(count) + 0.5) / count
        positions = np.searchsorted(turn_ends_s, shares_of_line * turn_ends_s[-1])

        first_positions = np.cumsum([0, *map(len, self._sample)])
        trajectory_indexes = np.searchsorted(first_positions, positions, side="right") - 1
        turn_indexes = positions - first_positions[trajectory_indexes]
        delays_s = self._rng.exponential(START_SPREAD_S + self._pause_s, count).tolist()

        starts = []
        for index, first_turn, delay_s in zip(trajectory_indexes, turn_indexes, delays_s, strict=True):
            rest = self._sample[index].trajectory(first_turn)
            starts.append(MidwayStart(rest._replace(earlier_history=CachedHistory()), delay_s))
        return starts
