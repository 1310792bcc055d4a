"""One run: sets the hosts up, replays for a while, tells the control plane, and cleans up."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np

from agents.clock import steady_time
from agents.link.uplink import Uplink
from agents.probe.blocks import layer_bytes_of
from agents.probe.hosts import Hosts, session_with
from agents.probe.replay import Replay, trajectories_of
from agents.probe.report import report_of
from agents.probe.scratch import scratch_in
from agents.serving import until_signalled
from twin.control.thresholds import make_plan
from twin.errors import InputError
from twin.scheduling.engine_map import EngineMap
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import Commands, NewPlan, NewTopology
from twin.specs.plan import Plan
from twin.specs.probe import ProbeReport
from twin.specs.sample import Sample
from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanPrompt

PATIENCE_S = 15


@dataclass
class Run:
    scenario: Scenario
    urls: dict[str, str]
    storage: Path
    scratch_bytes: int
    seconds: float
    key: str
    uplink: Uplink | None
    """With one, the topology and the plans are the control plane's, and the scenario gives the workload."""
    _definition: ClusterDefinition | None = None
    _plan: Plan | None = None
    _sequence: Iterator[int] = field(default_factory=lambda: count(1))

    async def measure(self) -> ProbeReport:
        linked = asyncio.create_task(self.uplink.stay_connected() if self.uplink else asyncio.Event().wait())
        definition = await self._topology(linked)
        engine_map, nodes = EngineMap.of(definition), definition.topology().nodes
        if self.urls.keys() != {node.name for node in nodes}:
            raise InputError(f"give one --host for each of: {', '.join(node.name for node in nodes)}")
        cluster = engine_map.cluster
        trajectories = trajectories_of(self.scenario, cluster.storage.block_tokens)
        traffic = MeanPrompt(*np.concatenate(trajectories).mean(axis=0))
        switches, speed = self.scenario.policy.switches(), cluster.prefill.hardware.storage_bytes_per_s
        plan = self._plan or make_plan(cluster, switches, traffic, speed)
        with scratch_in(self.storage, layer_bytes_of(cluster), self.scratch_bytes) as setup:
            async with session_with(self.key) as session:
                hosts = Hosts(session, self.urls, setup)
                await hosts.set_up()
                replay, began = Replay(engine_map, hosts, plan), time.monotonic()
                playing = asyncio.create_task(replay.run(trajectories, self.scenario.workload.agents))
                watching = asyncio.create_task(self._watch(hosts, replay, playing))
                await until_signalled(watching)
                watching.cancel()
                seconds, _ = time.monotonic() - began, await hosts.poll()
                playing.cancel()
        await self._say_goodbye()
        policy = f"revision {replay.plan.policy_revision} of {definition.name}'s policy"
        return report_of(
            policy if self.uplink else self.scenario.policy.preset, seconds, definition, hosts, replay
        )

    async def _topology(self, linked: asyncio.Task[object]) -> ClusterDefinition:
        if not self.uplink:
            return ClusterDefinition(name="probe", cluster=self.scenario.cluster)
        self.uplink.on_message = self._hear
        for _ in range(10 * PATIENCE_S):
            if (await asyncio.wait([linked], timeout=0.1))[0]:
                linked.result()
            if self._definition and (self._plan or not self._definition.cluster):
                return self._definition
        raise InputError(f"the control plane sent no topology and plan in {PATIENCE_S} s")

    def _hear(self, message: NewTopology | NewPlan | Commands) -> None:
        if isinstance(message, NewTopology):
            self._definition = message.definition
        elif isinstance(message, NewPlan):
            self._plan = message.plan

    async def _watch(self, hosts: Hosts, replay: Replay, playing: asyncio.Task[None]) -> None:
        """Each second, until the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.seconds):
                while not (await asyncio.wait([playing], timeout=1 - steady_time() % 1))[0]:
                    self._report(reads=await hosts.poll())
                    replay.follow(self._plan or replay.plan)
                playing.result()

    def _report(self, **parts: object) -> None:
        if self.uplink:
            stamp = {
                "boot_id": self.uplink.boot_id,
                "sequence": next(self._sequence),
                "taken_at": steady_time(),
            }
            self.uplink.report(Sample.model_validate(stamp | parts | {"interval_s": 1}))

    async def _say_goodbye(self) -> None:
        self._report(final=True)
        for _ in range(30):
            await asyncio.sleep(0.1 * bool(self.uplink and self.uplink.unsent))
