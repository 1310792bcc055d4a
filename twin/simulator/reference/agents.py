"""Agents, each of which thinks, sends a request, waits for the answer, and goes on to its next turn."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from itertools import cycle
from math import inf
from typing import Any

from simpy import Event, Process

from twin.simulator.reference.links import Steps
from twin.simulator.reference.request import ReferenceAgent, ReferenceClass, ReferenceRequest
from twin.simulator.reference.serving import ReferenceCluster
from twin.simulator.reference.timeline import RunTimeline
from twin.specs.workload import Workload, WorkloadClass
from twin.workloads.load import LoadedWorkload
from twin.workloads.paced.pacer import Newcomer, PacedSessions, Pacer
from twin.workloads.steady import MidwayStart, SteadyTrajectories
from twin.workloads.trajectory import Trajectory, Turn


class AgentProcesses:
    """These are the agents of one workload class."""

    def __init__(
        self,
        cluster: ReferenceCluster,
        workload: Workload,
        load: LoadedWorkload,
        class_index: int,
        agent_numbers: Iterator[int],
        timeline: RunTimeline | None,
    ) -> None:
        """All classes draw on the same `agent_numbers`, since a number names an agent's history in caches."""
        self.env = cluster.env
        self.cluster = cluster
        self.timeline = timeline
        self.max_think_s = inf if workload.max_think_s is None else workload.max_think_s
        priority = workload.priority if isinstance(workload, WorkloadClass) else 0
        self.workload_class = ReferenceClass(class_index, priority)
        self._title = f"{workload.name}: agent" if isinstance(workload, WorkloadClass) else "agent"
        self._numbers = agent_numbers
        self.agents: list[ReferenceAgent] = []
        self._processes: list[Process] = []

        if load.paced:
            self._next_trajectory = load.paced.whole_trajectories().__next__
            self._start(self._keep_pace(load.paced))
        elif not load.trajectories:
            source = SteadyTrajectories(workload, load.seed, cluster.spec.block_tokens)
            self._next_trajectory = source.next_whole
            for start in source.start_midway(workload.agents):
                self._start(self._play_one_after_another(start, until_s=max(load.starts_s)))
        else:
            self._next_trajectory = cycle(load.trajectories).__next__
            for trajectory, start_s in zip(load.trajectories, load.starts_s, strict=True):
                self._start(self._play(trajectory, delay_s=start_s))

    @property
    def are_at_work(self) -> bool:
        is_playing = any(process.is_alive for process in self._processes)
        return is_playing or not all(agent.written.processed for agent in self.agents)

    def start_burst(self, count: int, until_s: float) -> None:
        for _ in range(count):
            self._start(self._play(self._next_trajectory(), until_s=until_s))

    def _start(self, steps: Generator[Event, Any, object]) -> Process:
        process = self.env.process(steps)
        self._processes.append(process)
        return process

    def _keep_pace(self, sessions: PacedSessions) -> Steps:
        """Send each request at its time. Agents that are still parked at the end send no more."""
        pacer = Pacer[Event](sessions)
        for time_s in sessions.times_s:
            yield self.env.timeout(max(0, time_s - self.env.now))
            sender = pacer.next_sender(time_s)
            if isinstance(sender, Newcomer):
                self.env.process(self._play_when_told(sender, pacer))
            else:
                sender.succeed()

    def _play_when_told(self, newcomer: Newcomer, pacer: Pacer[Event]) -> Steps:
        agent = self._new_agent(newcomer.trajectory)
        for number, turn in enumerate(newcomer.trajectory.turns):
            if number > 0:
                told = self.env.event()
                pacer.park(newcomer.group, told, self.env.now + turn.think_s)
                yield told
            yield self._start(self.cluster.serve(self._request(agent, number, turn)))

    def _play_one_after_another(self, first: MidwayStart, until_s: float) -> Steps:
        yield from self._play(first.trajectory, first.delay_s, until_s)
        while self.env.now < until_s:
            yield from self._play(self._next_trajectory(), until_s=until_s)

    def _play(
        self, trajectory: Trajectory, delay_s: float = 0, until_s: float = inf, earlier_think_s: float = 0
    ) -> Generator[Event, Any, ReferenceAgent]:
        """Play a trajectory to its end, or to its first answer after `until_s`, and return its agent."""
        agent = self._new_agent(trajectory)
        agent.think_s = earlier_think_s
        awaited_by_turn = defaultdict[int | None, list[Process]](list)

        def start_sub_agents(answered_turns: int) -> None:
            for sub_agent in trajectory.sub_agents:
                if sub_agent.after_turns == answered_turns:
                    wait_s = min(sub_agent.delay_s, self.max_think_s)
                    steps = self._play(sub_agent.trajectory, wait_s, until_s, agent.think_s + wait_s)
                    awaited_by_turn[sub_agent.awaited_by_turn].append(self._start(steps))

        yield self.env.timeout(delay_s)
        start_sub_agents(answered_turns=0)
        for number, turn in enumerate(trajectory.turns):
            awaited = awaited_by_turn.pop(number, [])
            for process in awaited:
                finished: ReferenceAgent = yield process
                agent.think_s = max(agent.think_s, finished.think_s)
            if number > 0 or awaited:
                think_s = min(turn.think_s, self.max_think_s)
                agent.think_s += think_s
                yield self.env.timeout(think_s)
            yield from self.cluster.serve(self._request(agent, number, turn))
            if self.env.now >= until_s:
                break
            start_sub_agents(answered_turns=number + 1)
        return agent

    def _new_agent(self, trajectory: Trajectory) -> ReferenceAgent:
        agent = ReferenceAgent(
            next(self._numbers),
            self.workload_class,
            trajectory.block_tokens,
            written=self.env.timeout(0),
            earlier_history=trajectory.earlier_history,
        )
        self.agents.append(agent)
        return agent

    def _request(self, agent: ReferenceAgent, number: int, turn: Turn) -> ReferenceRequest:
        timeline = (
            self.timeline.add_request(f"{self._title} {agent.number}, turn {number}")
            if self.timeline
            else None
        )
        return ReferenceRequest(self.env, agent, turn, timeline)
