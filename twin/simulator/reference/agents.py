"""Agents, each of which thinks, sends a request, waits for the answer, and goes on to its next turn."""

from itertools import cycle
from math import inf

from simpy import Process

from twin.simulator.reference.links import Steps
from twin.simulator.reference.request import ReferenceAgent, ReferenceRequest
from twin.simulator.reference.serving import ReferenceCluster
from twin.simulator.reference.timeline import RunTimeline
from twin.specs.scenario import Scenario
from twin.workloads.load import LoadedWorkload
from twin.workloads.steady import MidwayStart, SteadyTrajectories
from twin.workloads.trajectory import Trajectory, Turn


class AgentProcesses:
    def __init__(
        self,
        cluster: ReferenceCluster,
        scenario: Scenario,
        load: LoadedWorkload,
        timeline: RunTimeline | None,
    ) -> None:
        workload = scenario.workload
        self.env = cluster.env
        self.cluster = cluster
        self.timeline = timeline
        self.max_think_s = inf if workload.max_think_s is None else workload.max_think_s
        self.agents: list[ReferenceAgent] = []
        self._processes: list[Process] = []

        if workload.duration_s:
            source = SteadyTrajectories(workload, scenario.seed, scenario.cluster.storage.block_tokens)
            self._next_trajectory = source.next_whole
            for start in source.start_midway(workload.agents):
                self._start(self._play_one_after_another(start, until_s=workload.duration_s))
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

    def _start(self, steps: Steps) -> None:
        self._processes.append(self.env.process(steps))

    def _play_one_after_another(self, first: MidwayStart, until_s: float) -> Steps:
        yield from self._play(first.trajectory, first.delay_s, until_s)
        while self.env.now < until_s:
            yield from self._play(self._next_trajectory(), until_s=until_s)

    def _play(self, trajectory: Trajectory, delay_s: float = 0, until_s: float = inf) -> Steps:
        """Play a trajectory to its end, or to its first answer after `until_s`."""
        agent = ReferenceAgent(len(self.agents), trajectory.block_tokens, written=self.env.timeout(0))
        self.agents.append(agent)
        yield self.env.timeout(delay_s)
        for number, turn in enumerate(trajectory.turns):
            if number > 0:
                think_s = min(turn.think_s, self.max_think_s)
                agent.think_s += think_s
                yield self.env.timeout(think_s)
            yield from self.cluster.serve(self._request(agent, number, turn))
            if self.env.now >= until_s:
                return

    def _request(self, agent: ReferenceAgent, number: int, turn: Turn) -> ReferenceRequest:
        timeline = (
            self.timeline.add_request(f"agent {agent.number}, turn {number}") if self.timeline else None
        )
        return ReferenceRequest(self.env, agent, turn, timeline)
