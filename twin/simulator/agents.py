"""The agents at work. Each sends a turn, waits for the answer, thinks, and sends the next."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from math import inf

from twin.simulator.clock import Clock
from twin.simulator.request import Agent
from twin.workloads.trajectory import Trajectory


class Agents:
    def __init__(
        self, clock: Clock, front_end_s: float, max_think_s: float | None, on_turn: Callable[[Agent], None]
    ) -> None:
        """`on_turn` is called when a turn has passed the front end, `front_end_s` after it was sent."""
        self.active: dict[int, Agent] = {}
        self.most_think_s = 0.0
        """No agent has waited longer than this between its turns, in all."""
        self.burst_trajectories: Iterator[Trajectory] = iter(())
        """A burst of new agents takes its trajectories from here."""
        self.on_done: Callable[[Agent], None] = lambda agent: None
        self._clock = clock
        self._front_end_s = front_end_s
        self._max_think_s = inf if max_think_s is None else max_think_s
        self._on_turn = on_turn
        self._keys = count(1)

    def start(self, trajectory: Trajectory, start_s: float) -> Agent:
        agent = Agent(next(self._keys), trajectory, start_s)
        self.active[agent.key] = agent
        self._clock.at(start_s + self._front_end_s, self._on_turn, agent)
        return agent

    def start_burst(self, agents: int) -> list[Agent]:
        return [self.start(each, self._clock.now) for each in islice(self.burst_trajectories, agents)]

    def end_turn(self, agent: Agent) -> None:
        """Let the agent go on, whether its turn was answered, rejected or given up."""
        agent.request = None
        agent.retries = 0
        turn = next(agent.turns, None)
        if turn is None:
            del self.active[agent.key]
            self.on_done(agent)
            return
        agent.turn = turn
        agent.sent_s = self._clock.now
        if turn.think_s:
            think_s = min(turn.think_s, self._max_think_s)
            agent.sent_s += think_s
            agent.think_s += think_s
            self.most_think_s = max(self.most_think_s, agent.think_s)
        self._clock.at(agent.sent_s + self._front_end_s, self._on_turn, agent)
