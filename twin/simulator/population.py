"""A fixed number of agents at work: when one ends, another starts."""

from itertools import islice

import numpy as np

from twin.simulator.request import Agent
from twin.simulator.twin import Twin
from twin.specs.workload import Workload
from twin.workloads.generate import generate_turns
from twin.workloads.trajectory import Trajectory

MOST_DRAWN = 512
TYPICAL_TTFT_S, TYPICAL_TPOT_S = 2, 0.025
"""They only say how much likelier an agent is to be found in a long turn than in a short one."""


class Population:
    def __init__(self, twin: Twin, workload: Workload, seed: int) -> None:
        self._twin, self._pause_s, self._rng = twin, workload.pause_s, np.random.default_rng(seed)
        batch = workload.model_copy(update={"agents": min(workload.agents, MOST_DRAWN)})
        self._stream = generate_turns(batch, seed, twin.cluster.storage.block_tokens)
        self._drawn = list(islice(self._stream, batch.agents))
        self._members: dict[Agent, None] = {}
        twin.on_agent_done = self._replace
        twin.faults.start_agents = lambda count: [self._start() for _ in range(count)]
        self.resize(workload.agents)

    def resize(self, agents: int) -> None:
        """Newcomers join midway, where agents would be found after running for ever."""
        while len(self._members) > agents:
            self._members.popitem()[0].dismiss()
        count, drawn = agents - len(self._members), self._drawn
        outputs = np.concatenate([turns.output_tokens for turns in drawn])
        ends_s = (self._pause_s + TYPICAL_TTFT_S + TYPICAL_TPOT_S * outputs).cumsum()
        places = np.searchsorted(ends_s, (self._rng.permutation(count) + 0.5) / count * ends_s[-1])
        firsts = np.cumsum([0, *map(len, drawn)])
        owners = np.searchsorted(firsts, places, side="right") - 1
        starts_s = self._twin.clock.now + self._rng.exponential(1 + self._pause_s, count)
        for owner, turn, start_s in zip(owners, places - firsts[owners], starts_s.tolist(), strict=True):
            self._members[self._twin.play(Trajectory(islice(drawn[owner], turn, None)), start_s)] = None

    def _start(self) -> Agent:
        return self._twin.play(Trajectory(next(self._stream)), self._twin.clock.now)

    def _replace(self, agent: Agent) -> None:
        if agent in self._members:
            del self._members[agent]
            self._members[self._start()] = None
