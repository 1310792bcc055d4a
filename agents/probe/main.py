"""Drives one run: sets the hosts up, replays the workload, reports to the control plane, and cleans up."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np

from agents.clock import steady_time
from agents.link.follower import Follower
from agents.link.uplink import Uplink
from agents.probe.blocks import layer_bytes_of
from agents.probe.hosts import ProbeHosts, new_session
from agents.probe.replay import Prompts, Replay, trajectories_of
from agents.probe.report import report_of
from agents.probe.scratch import scratch_in
from agents.requirements import require_pairs_only, require_store
from agents.tasks import beside, until_signalled
from twin.control.thresholds import make_plan
from twin.errors import InputError
from twin.scheduling.engine_map import EngineMap
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.plan import Plan
from twin.specs.probe import ProbeReport
from twin.specs.sample import ReadActivity, Sample
from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanPrompt

INTERVAL_S = 1
POLL_S = 0.1
TOPOLOGY_TIMEOUT_S = 15
FLUSH_TIMEOUT_S = 3


@dataclass
class ProbeRun:
    scenario: Scenario
    urls: dict[str, str]
    storage: Path
    scratch_bytes: int
    seconds: float
    key: str
    uplink: Uplink | None
    """With an uplink, the control plane gives the topology and the plans, and the scenario the workload."""
    _follower: Follower = field(default_factory=Follower)
    _sequence: Iterator[int] = field(default_factory=lambda: count(1))

    async def measure(self) -> ProbeReport:
        if self.scenario.workload.classes:
            raise InputError("the probe replays one workload, so give it one in place of workload.classes")
        if self.uplink is None:
            return await self._measure(ClusterDefinition(name="probe", cluster=self.scenario.cluster))
        self.uplink.follower = self._follower
        async with beside(self.uplink.stay_connected()):
            report = await self._measure(await self._wait_for_topology())
            await self._send_final_sample(self.uplink)
        return report

    async def _wait_for_topology(self) -> ClusterDefinition:
        deadline = time.monotonic() + TOPOLOGY_TIMEOUT_S
        while time.monotonic() < deadline:
            await asyncio.sleep(POLL_S)
            definition = self._follower.definition
            # A cluster that declares no pools never gets a plan.
            if definition and (self._follower.plan or not definition.cluster):
                return definition
        raise InputError(f"the control plane sent no topology and plan in {TOPOLOGY_TIMEOUT_S} s")

    async def _measure(self, definition: ClusterDefinition) -> ProbeReport:
        if definition.cluster:
            require_pairs_only(definition.cluster, "the probe")
            require_store(definition.cluster, "the probe")
        engine_map = EngineMap.of(definition)
        cluster = engine_map.cluster
        node_names = [node.name for node in definition.topology().nodes]
        if set(self.urls) != set(node_names):
            raise InputError(f"give one --host for each of: {', '.join(node_names)}")
        trajectories = trajectories_of(self.scenario, cluster.block_tokens)
        plan = self._follower.plan or self._plan_from_scenario(cluster, trajectories)
        with scratch_in(self.storage, layer_bytes_of(cluster), self.scratch_bytes) as setup:
            async with new_session(self.key) as session:
                hosts = ProbeHosts(session, self.urls, setup)
                await hosts.set_up()
                replay = Replay(engine_map, hosts, plan)
                seconds = await self._play(hosts, replay, trajectories)
        if self.uplink:
            policy = f"revision {replay.plan.policy_revision} of {definition.name}'s policy"
        else:
            policy = self.scenario.policy.preset
        return report_of(policy, seconds, definition, hosts, replay)

    def _plan_from_scenario(self, cluster: ClusterSpec, trajectories: list[Prompts]) -> Plan:
        input_tokens, hit_tokens = np.concatenate(trajectories).mean(axis=0)
        traffic = MeanPrompt(input_tokens, hit_tokens)
        line_bytes_per_s = cluster.pool("prefill").hardware.storage_bytes_per_s
        return make_plan(cluster, self.scenario.policy.switches(), traffic, line_bytes_per_s)

    async def _play(self, hosts: ProbeHosts, replay: Replay, trajectories: list[Prompts]) -> float:
        """Replay until the time is up or a signal arrives, and return the seconds that took."""
        began_at = time.monotonic()
        async with beside(replay.run(trajectories, self.scenario.workload.agents)):
            async with beside(self._monitor(hosts, replay)):
                await until_signalled(self.seconds)
            seconds = time.monotonic() - began_at
            await hosts.poll()
        return seconds

    async def _monitor(self, hosts: ProbeHosts, replay: Replay) -> None:
        """Poll the hosts, report, and take up the latest plan each second."""
        while True:
            await asyncio.sleep(INTERVAL_S - steady_time() % INTERVAL_S)
            self._report(await hosts.poll())
            replay.follow(self._follower.plan or replay.plan)

    def _report(self, reads: dict[str, ReadActivity], final: bool = False) -> None:
        if self.uplink is None:
            return
        sample = Sample(
            boot_id=self.uplink.boot_id,
            sequence=next(self._sequence),
            taken_at=steady_time(),
            interval_s=INTERVAL_S,
            reads=reads,
            final=final,
        )
        self.uplink.report(sample)

    async def _send_final_sample(self, uplink: Uplink) -> None:
        """Tell the control plane that the probe ends on purpose, so that its silence raises no alert."""
        self._report({}, final=True)
        await uplink.flush(FLUSH_TIMEOUT_S)
