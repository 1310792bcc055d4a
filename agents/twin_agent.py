"""Runs the simulator against the wall clock. It reports samples and follows plans as a real cluster does."""

import asyncio
from itertools import count
from typing import Any

from agents.clock import steady_time
from agents.link.follower import Follower
from agents.link.uplink import Uplink
from twin.simulator.live import WARM_UP_S, LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import Commands, Injected
from twin.specs.plan import Plan
from twin.specs.workload import Workload

INTERVAL_S = 1.0
START_POLL_S = 0.1
WARM_UP_PAUSES = 3
"""The warm-up is lengthened by this many of the workload's pauses between turns."""
MAX_WARM_UP_PAUSE_S = 60


class TwinAgent(Follower):
    def __init__(self, uplink: Uplink) -> None:
        super().__init__()
        self._uplink = uplink
        self._sampler: Sampler | None = None
        self._faults: list[Injected] = []
        self._faults_received_at = 0.0
        self._begun_fault_ids = set[int]()
        uplink.follower = self

    def on_topology(self, definition: ClusterDefinition, previous: ClusterDefinition | None) -> None:
        if previous is None or _needs_restart(previous, definition):
            self._sampler = None
        elif self._sampler and definition.workload:
            self._sampler.twin.resize(definition.workload)

    def on_plan(self, plan: Plan) -> None:
        if self._sampler:
            self._sampler.twin.follow(plan)

    def on_commands(self, commands: Commands) -> None:
        self._faults = commands.faults
        self._faults_received_at = steady_time()

    async def run(self) -> None:
        await self._wait_until_started()
        # The first sample covers no time before this twin ran, which another twin may have reported.
        due = steady_time()
        for sequence in count(1):
            await self._wait_until_started()
            # If this process has been stalled, leave a gap in the samples rather than race to catch up.
            due = max(due + INTERVAL_S, steady_time() - INTERVAL_S)
            await asyncio.sleep(due - steady_time())
            if self._sampler:
                self._apply_faults(self._sampler.twin)
                self._uplink.report(self._sampler.advance(INTERVAL_S, sequence, due))

    async def _wait_until_started(self) -> None:
        while self._sampler is None:
            self._sampler = self._start_twin()
            if self._sampler is None:
                await asyncio.sleep(START_POLL_S)

    def _start_twin(self) -> Sampler | None:
        """Return the sampler of a new twin at steady state, or None until a cluster and a plan are known."""
        definition = self.definition
        if not (definition and definition.cluster and definition.workload and self.plan):
            return None
        twin = LiveTwin(definition.cluster, definition.topology(), self.plan, definition.workload)
        sampler = Sampler(twin, self._uplink.boot_id)
        self._begun_fault_ids = set()
        pause_s = min(MAX_WARM_UP_PAUSE_S, max(part.pause_s for part in definition.workload.parts))
        twin.clock.run(until=WARM_UP_S + WARM_UP_PAUSES * pause_s)
        # This first sample holds the whole warm-up, so it is not reported.
        sampler.advance(INTERVAL_S, sequence=1, taken_at=0)
        return sampler

    def _apply_faults(self, twin: LiveTwin) -> None:
        elapsed_s = steady_time() - self._faults_received_at
        active = {injected.id: injected.fault for injected in self._faults if _is_active(injected, elapsed_s)}
        for fault_id in self._begun_fault_ids - set(active):
            twin.faults.end(fault_id)
        for fault_id in set(active) - self._begun_fault_ids:
            twin.faults.begin(fault_id, active[fault_id])
        self._begun_fault_ids = set(active)


def _is_active(injected: Injected, elapsed_s: float) -> bool:
    has_ended = injected.ends_in_s is not None and elapsed_s >= injected.ends_in_s
    return elapsed_s >= injected.starts_in_s and not has_ended


def _needs_restart(old: ClusterDefinition, new: ClusterDefinition) -> bool:
    """Say whether the edit needs a new twin. A running twin can change only its numbers of agents."""
    if old.cluster != new.cluster or old.topology() != new.topology():
        return True
    if old.workload is None or new.workload is None:
        return old.workload != new.workload
    return _without_agents(old.workload) != _without_agents(new.workload)


def _without_agents(workload: Workload) -> list[dict[str, Any]]:
    """Return what shapes each class's requests. An SLO only judges them."""
    return [part.model_dump(exclude={"agents", "slo"}) for part in workload.parts]
