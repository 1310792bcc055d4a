"""Who sends each request of a paced workload. Nothing here has a clock, so either simulator can use it.

Each request stands for one of the workload's turns, drawn evenly. If that turn's wait is longer than the run
so far, its agent was thinking when the run began, and now returns. Otherwise an agent of the run sends its
own next turn. If none is ready, because answers take time, one more agent joins midway.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count, cycle, islice
from math import inf
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from twin.specs.workload import Workload
from twin.workloads.paced.arrivals import evenly_spread_turns, poisson_times_s
from twin.workloads.paced.footprint import CacheHorizons
from twin.workloads.paced.sessions import Ints, Sessions
from twin.workloads.trajectory import CachedHistory, Trajectory

Parked = TypeVar("Parked")

GROUPS = 8
"""Sessions are divided into this many groups by the length of their answers, with equal shares of turns."""


MOST_DRAWS = 16
"""A turn whose wait is longer than the run so far is drawn again, up to this often."""


class Newcomer(NamedTuple):
    trajectory: Trajectory
    group: int


class PacedSessions:
    """These are a run's times and turns, which are the same on any cluster."""

    def __init__(self, workload: Workload, sessions: Sessions, horizons: CacheHorizons, seed: int) -> None:
        self.sessions = sessions
        self.times_s: list[float] = poisson_times_s(workload, seed).tolist()
        self.turns = evenly_spread_turns(sessions, len(self.times_s), seed)
        self.group_of_turn = _groups_by_answer_length(sessions)
        self._horizons = horizons

    def newcomer_at(self, turn: int) -> Newcomer:
        trajectory = self.sessions.rest_from(turn).trajectory()
        idle_s = self.sessions.idle_s[turn]
        if idle_s < inf:
            history = CachedHistory(*(bool(idle_s < horizon_s) for horizon_s in self._horizons))
            trajectory = trajectory._replace(earlier_history=history)
        return Newcomer(trajectory, int(self.group_of_turn[turn]))

    def whole_trajectories(self) -> Iterator[Trajectory]:
        """Yield the sessions from their first turns, without end, as for a burst of new agents."""
        for turn in cycle(self.sessions.first_turns):
            yield self.newcomer_at(turn).trajectory


class Pacer(Generic[Parked]):
    """The pacer holds agents between their turns. `Parked` is whatever a simulator resumes an agent by."""

    def __init__(self, paced: PacedSessions) -> None:
        self._paced = paced
        self._turns = iter(paced.turns.tolist())
        self._order = count()
        self._thinking: list[tuple[float, int, int, Parked]] = []
        self._ready: list[tuple[int, Parked]] = []
        groups = paced.group_of_turn[paced.turns]
        self._turns_of_group: dict[int, Iterator[int]] = {
            group: cycle(paced.turns[groups == group].tolist()) for group in np.unique(groups).tolist()
        }
        self._share_of_group = {group: float(np.mean(groups == group)) for group in self._turns_of_group}
        self._sent_by_group = dict.fromkeys(self._turns_of_group, 0)

    def park(self, group: int, agent: Parked, ready_s: float) -> None:
        """Hold an agent whose next turn may be sent from that time on."""
        heappush(self._thinking, (ready_s, next(self._order), group, agent))

    def next_sender(self, now_s: float) -> Parked | Newcomer:
        """Return the agent that sends the next request: one to resume, or one to start."""
        while self._thinking and self._thinking[0][0] <= now_s:
            _, _, group, agent = heappop(self._thinking)
            self._ready.append((group, agent))

        turn = next(self._turns)
        if self._paced.sessions.think_s[turn] > now_s:
            return self._newcomer_at(turn)
        if not self._ready:
            return self._newcomer_at(self._turn_of_scarcest_group(now_s))
        # The latest goes first, so that nearly every agent waits just as long as its trace says.
        group, agent = self._ready.pop()
        self._sent_by_group[group] += 1
        return agent

    def _newcomer_at(self, turn: int) -> Newcomer:
        newcomer = self._paced.newcomer_at(turn)
        self._sent_by_group[newcomer.group] += 1
        return newcomer

    def _turn_of_scarcest_group(self, now_s: float) -> int:
        """Keep the workload's own mix of requests, although agents with short answers come back sooner."""
        group = min(
            self._sent_by_group, key=lambda each: self._sent_by_group[each] / self._share_of_group[each]
        )
        turns = self._turns_of_group[group]
        think_s = self._paced.sessions.think_s
        return next((turn for turn in islice(turns, MOST_DRAWS) if think_s[turn] <= now_s), next(turns))


def _groups_by_answer_length(sessions: Sessions) -> Ints:
    """Return the group of each turn's session."""
    counts = sessions.turn_counts
    order = np.argsort(sessions.by_session(sessions.output_tokens) / counts, kind="stable")
    turns_before = counts[order].cumsum() - counts[order]
    groups = np.empty(len(counts), np.int64)
    groups[order] = turns_before * GROUPS // len(sessions)
    return groups.repeat(counts)
