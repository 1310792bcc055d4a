"""In an offline run this stands in for the control plane's tick, with the same rule and the same readings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from twin.simulator.agents import Agents
from twin.simulator.clock import Clock
from twin.simulator.hardware import SimulatedNode
from twin.specs.plan import Plan
from twin.telemetry.bandwidth import Bandwidth

TICK_S = 1.0


@dataclass
class _NodeMeter:
    """A meter holds a node's totals at the last tick, and what has been learned of its read rate."""

    node: SimulatedNode
    read_bytes: float = 0.0
    busy_s: float = 0.0
    bandwidth: Bandwidth = field(default_factory=Bandwidth)

    def update(self, now: float) -> None:
        read_bytes = self.node.storage_rx.carried_bytes(now)
        busy_s = self.node.storage_rx.busy_s(now)
        bytes_per_s = (read_bytes - self.read_bytes) / len(self.node.specs) / TICK_S
        self.bandwidth = self.bandwidth.after(bytes_per_s, (busy_s - self.busy_s) / TICK_S, TICK_S)
        self.read_bytes = read_bytes
        self.busy_s = busy_s


class OfflineSteering:
    def __init__(
        self,
        clock: Clock,
        nodes: Iterable[SimulatedNode],
        agents: Agents,
        storage_efficiency: float,
        follow: Callable[[Plan], None],
    ) -> None:
        self._clock = clock
        self._meters = [_NodeMeter(node) for node in nodes]
        self._agents = agents
        self._efficiency = storage_efficiency
        self._follow = follow

    def start(self, plan: Plan) -> None:
        self._clock.at(self._clock.now + TICK_S, self._tick, plan)

    def _tick(self, plan: Plan) -> None:
        rates = {}
        for meter in self._meters:
            meter.update(self._clock.now)
            for spec in meter.node.specs:
                line_rate = 0 if meter.node.storage_nics_down else spec.storage_bytes_per_s
                planned_rate = plan.read_bytes_per_s.get(spec.name)
                rates[spec.name] = meter.bandwidth.usable(line_rate, self._efficiency, planned_rate)
        if rates != plan.read_bytes_per_s:
            plan = plan.model_copy(update={"read_bytes_per_s": rates})
            self._follow(plan)
        if self._agents.active:
            self.start(plan)
