"""Runs the simulator against the wall clock, reporting and obeying as a real cluster would."""

import asyncio
from itertools import count

from agents.clock import steady_time
from agents.uplink import Uplink
from twin.simulator.live import WARM_UP_S, LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import Definition
from twin.specs.messages import NewPlan, NewTopology
from twin.specs.plan import Plan

INTERVAL_S = 1.0


class TwinAgent:
    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._definition: Definition | None = None
        self._plan: Plan | None = None
        self._sampler: Sampler | None = None
        uplink.on_message = self._obey

    def _obey(self, message: NewTopology | NewPlan) -> None:
        if isinstance(message, NewPlan):
            self._plan = message.plan
            if self._sampler:
                self._sampler.twin.follow(message.plan)
        elif message.definition != self._definition:
            self._definition, self._sampler = message.definition, None

    async def run(self) -> None:
        due = 0.0
        for sequence in count(1):
            while not (self._sampler or self._start()):
                await asyncio.sleep(0.1)
            due = max(due + INTERVAL_S, steady_time() - INTERVAL_S)  # after a pause, leave a gap and go on
            await asyncio.sleep(due - steady_time())
            if self._sampler:
                self._uplink.report(self._sampler.advance(INTERVAL_S, sequence, due))

    def _start(self) -> Sampler | None:
        """A new twin, already at steady state. Another topology is another cluster, so it starts afresh."""
        definition = self._definition
        if definition and definition.cluster and definition.workload and self._plan:
            twin = LiveTwin(definition.cluster, definition.topology(), self._plan, definition.workload)
            self._sampler = Sampler(twin, self._uplink.boot_id)
            self._sampler.advance(WARM_UP_S + 3 * min(60, definition.workload.tool_s), 1, 0)
        return self._sampler
