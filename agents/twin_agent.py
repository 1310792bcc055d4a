"""Runs the simulator against the wall clock, reporting and obeying as a real cluster would."""

import asyncio
from itertools import count
from math import inf

from agents.clock import steady_time
from agents.link.uplink import Uplink
from twin.simulator.live import WARM_UP_S, LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import Commands, Injected, NewPlan, NewTopology
from twin.specs.plan import Plan

INTERVAL_S = 1.0


class TwinAgent:
    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._definition: ClusterDefinition | None = None
        self._plan: Plan | None = None
        self._sampler: Sampler | None = None
        self._faults: dict[int, tuple[Injected, float]] = {}
        """Each with the time at which it was heard of."""
        self._begun = set[int]()
        uplink.on_message = self._obey

    def _obey(self, message: NewTopology | NewPlan | Commands) -> None:
        if isinstance(message, NewPlan):
            self._plan = message.plan
            if self._sampler:
                self._sampler.twin.follow(message.plan)
        elif isinstance(message, Commands):
            self._faults = {each.id: (each, steady_time()) for each in message.faults}
        else:
            old, self._definition = self._definition, message.definition
            if not old or _twin_of(old) != _twin_of(message.definition):
                self._sampler = None
            elif self._sampler and (workload := message.definition.workload):
                self._sampler.twin.population.resize(workload.agents)

    def _apply_faults(self, twin: LiveTwin) -> None:
        now, due = steady_time(), {}
        for number, (each, heard_at) in self._faults.items():
            if each.starts_in_s <= now - heard_at < (inf if each.ends_in_s is None else each.ends_in_s):
                due[number] = each.fault
        for number in self._begun - set(due):
            twin.faults.end(number)
        for number in set(due) - self._begun:
            twin.faults.begin(number, due[number])
        self._begun = set(due)

    async def run(self) -> None:
        due = 0.0
        for sequence in count(1):
            while not (self._sampler or self._start()):
                await asyncio.sleep(0.1)
            due = max(due + INTERVAL_S, steady_time() - INTERVAL_S)  # after a pause, leave a gap and go on
            await asyncio.sleep(due - steady_time())
            if self._sampler:
                self._apply_faults(self._sampler.twin)
                self._uplink.report(self._sampler.advance(INTERVAL_S, sequence, due))

    def _start(self) -> Sampler | None:
        """A new twin, already at steady state. Another topology is another cluster, so it starts afresh."""
        definition = self._definition
        if definition and definition.cluster and definition.workload and self._plan:
            twin = LiveTwin(definition.cluster, definition.topology(), self._plan, definition.workload)
            self._sampler, self._begun = Sampler(twin, self._uplink.boot_id), set()
            twin.clock.run(until=WARM_UP_S + 3 * min(60, definition.workload.pause_s))
            self._sampler.advance(INTERVAL_S, 1, 0)
        return self._sampler


def _twin_of(definition: ClusterDefinition) -> object:
    """What a running twin cannot change."""
    workload = definition.workload and definition.workload.model_dump(exclude={"agents"})
    return definition.cluster, definition.topology(), workload
