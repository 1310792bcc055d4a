"""The agents at work. Each sends a turn, waits for the answer, thinks, and sends the next.

An agent may start sub-agents between two turns, and a later turn of its own may wait for them to finish.
"""

from collections.abc import Callable, Iterator
from itertools import count, islice

from twin.simulator.clock import Clock
from twin.simulator.request import Agent, AgentClass
from twin.simulator.sub_agents import SubAgents
from twin.workloads.trajectory import Trajectory


class Agents:
    def __init__(
        self,
        clock: Clock,
        front_end_s: Callable[[float], float],
        classes: list[AgentClass],
        on_turn: Callable[[Agent], None],
    ) -> None:
        """`on_turn` is called when a turn has passed the front end, which is slower for a long prompt."""
        self.classes = classes
        self.active: dict[int, Agent] = {}
        self.most_think_s = 0.0
        """No agent has waited longer than this between its turns, in all."""
        self.burst_trajectories: Iterator[Trajectory] = iter(())
        """A burst of new agents takes its trajectories from here, and joins the first class."""
        self.on_done: dict[AgentClass, Callable[[Agent], None]] = {}
        """These are told when an agent of their class has played its last turn."""
        self._clock = clock
        self._front_end_s = front_end_s
        self._on_turn = on_turn
        self._keys = count(1)
        self._sub_agents: dict[Agent, SubAgents] = {}
        """Only the agents that have sub-agents are here."""
        self._parents: dict[Agent, Agent] = {}

    def start(
        self,
        trajectory: Trajectory,
        start_s: float,
        agent_class: AgentClass | None = None,
        earlier_think_s: float = 0,
    ) -> Agent:
        """Start an agent, by default in the first class."""
        agent = Agent(next(self._keys), trajectory, start_s, agent_class or self.classes[0])
        agent.think_s = earlier_think_s
        self.active[agent.key] = agent
        if trajectory.sub_agents:
            self._sub_agents[agent] = SubAgents(trajectory.sub_agents)
            self._start_sub_agents(agent, start_s)
            if self._must_wait(agent):
                return agent
        self._send(agent)
        return agent

    def resume(self, agent: Agent) -> None:
        """Let a parked agent send its next turn now."""
        self.active[agent.key] = agent
        agent.sent_s = self._clock.now
        self._send(agent)

    def start_burst(self, agents: int) -> list[Agent]:
        return [self.start(each, self._clock.now) for each in islice(self.burst_trajectories, agents)]

    def dismiss(self, agent: Agent) -> None:
        """Make the present turn the last, for the agent and for its sub-agents."""
        agent.dismiss()
        sub_agents = self._sub_agents.get(agent)
        if sub_agents:
            sub_agents.start_no_more()
            for sub_agent in sub_agents.started:
                self.dismiss(sub_agent)

    def end_turn(self, agent: Agent) -> None:
        """Let the agent go on, whether its turn was answered, rejected or given up."""
        agent.request = None
        agent.retries = 0
        sub_agents = self._sub_agents.get(agent)
        if sub_agents:
            sub_agents.parent_turn += 1
            self._start_sub_agents(agent, self._clock.now)
        turn = next(agent.turns, None)
        if turn is None:
            self._finish(agent)
            return
        agent.turn = turn
        if not sub_agents or not self._must_wait(agent):
            self._think_and_send(agent)

    def _think_and_send(self, agent: Agent) -> None:
        agent.sent_s = self._clock.now
        if agent.turn.think_s:
            think_s = min(agent.turn.think_s, agent.agent_class.max_think_s)
            agent.sent_s += think_s
            agent.think_s += think_s
            self.most_think_s = max(self.most_think_s, agent.think_s)
        if agent.park:
            del self.active[agent.key]
            agent.park(agent, agent.sent_s)
        else:
            self._send(agent)

    def _send(self, agent: Agent) -> None:
        # `_front_end_s` is never compiled. Only in plain code does Python run other threads, or see Ctrl-C.
        self._clock.at(agent.sent_s + self._front_end_s(agent.turn.input_tokens), self._on_turn, agent)

    def _finish(self, agent: Agent) -> None:
        del self.active[agent.key]
        parent = self._parents.pop(agent, None)
        if parent and self._sub_agents[parent].parent_is_waiting and not self._must_wait(parent):
            self._think_and_send(parent)
        if on_done := self.on_done.get(agent.agent_class):
            on_done(agent)

    def _start_sub_agents(self, parent: Agent, now_s: float) -> None:
        sub_agents = self._sub_agents[parent]
        for due in sub_agents.take_due():
            delay_s = min(due.delay_s, parent.agent_class.max_think_s)
            agent = self.start(due.trajectory, now_s + delay_s, parent.agent_class, parent.think_s + delay_s)
            self.most_think_s = max(self.most_think_s, agent.think_s)
            self._parents[agent] = parent
            sub_agents.add(agent, due.awaited_by_turn)

    def _must_wait(self, parent: Agent) -> bool:
        """Work out, and return, whether the parent's next turn awaits a sub-agent that is still at work."""
        sub_agents = self._sub_agents[parent]
        sub_agents.parent_is_waiting = any(agent.key in self.active for agent in sub_agents.awaited)
        for agent in sub_agents.awaited:
            # A parent that waits for a sub-agent also waits through that sub-agent's think time.
            parent.think_s = max(parent.think_s, agent.think_s)
        return sub_agents.parent_is_waiting
