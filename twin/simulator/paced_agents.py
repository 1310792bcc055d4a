"""The agents of a workload with `requests_per_s`, who send their turns when the pacer says."""

from functools import partial

from twin.simulator.agents import Agents
from twin.simulator.clock import Clock
from twin.simulator.request import Agent, AgentClass
from twin.workloads.paced.pacer import Newcomer, PacedSessions, Pacer


class PacedAgents:
    def __init__(
        self,
        clock: Clock,
        agents: Agents,
        agent_class: AgentClass,
        paced: PacedSessions,
        most_under_way: float,
    ) -> None:
        """The agents stop for good once more than `most_under_way` of them are waiting for an answer."""
        self._clock = clock
        self._agents = agents
        self._agent_class = agent_class
        self._pacer = Pacer[Agent](paced)
        self._times_s = iter(paced.times_s)
        self._most_under_way = most_under_way
        self._under_way: set[Agent] = set()
        agents.on_done[agent_class] = self._under_way.discard
        if agent_class is agents.classes[0]:
            agents.burst_trajectories = paced.whole_trajectories()
        self._schedule_next()

    def _schedule_next(self) -> None:
        time_s = next(self._times_s, None)
        if time_s is not None and len(self._under_way) <= self._most_under_way:
            self._clock.at(time_s, self._send, time_s)

    def _send(self, now_s: float) -> None:
        sender = self._pacer.next_sender(now_s)
        if isinstance(sender, Newcomer):
            agent = self._agents.start(sender.trajectory, now_s, self._agent_class)
            agent.park = partial(self._park, sender.group)
        else:
            agent = sender
            self._agents.resume(agent)
        self._under_way.add(agent)
        self._schedule_next()

    def _park(self, group: int, agent: Agent, ready_s: float) -> None:
        self._under_way.remove(agent)
        self._pacer.park(group, agent, ready_s)
