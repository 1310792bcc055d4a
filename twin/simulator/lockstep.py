"""What prefill and decode instances share: their collectives cross the NICs that carry KV."""

from typing import TYPE_CHECKING

from twin.cost.instance import InstanceCost
from twin.cost.isolation import collective_wait_s, kv_floor
from twin.simulator.hardware import Engine

if TYPE_CHECKING:
    from twin.simulator.twin import Twin

SHARING_WINDOW_S = 2.0


class Lockstep:
    """Collectives are far too many to be events. Each kind of traffic sees the other's recent mean load."""

    def __init__(self, twin: "Twin", cost: InstanceCost, engines: list[Engine]) -> None:
        self.twin, self.clock, self.cost, self.engines = twin, twin.clock, cost, engines
        self.collective_bytes = 0.0
        """So far, through each GPU's NIC."""
        self.collective_wait_s = 0.0
        self.share_again_s = 0.0
        self.slowdown = 1.0
        """Of its slowest GPU, for which the others wait."""
        self._shared_s = self._collective_bytes_then = self._kv_bytes_then = 0.0

    def share_nics(self) -> None:
        now, engines, switches = self.clock.now, self.engines, self.twin.dispatcher.plan.switches
        capacity = engines[0].push.capacity_bytes_per_s
        kv_bytes = sum([e.pull.booked_bytes + e.push.booked_bytes for e in engines]) / (2 * len(engines))
        window_bytes = capacity * max(now - self._shared_s, SHARING_WINDOW_S)
        kv_share = min(1, (kv_bytes - self._kv_bytes_then) / window_bytes)
        taken = (self.collective_bytes - self._collective_bytes_then) * self.cost.layout.tp / window_bytes
        self._shared_s, self._kv_bytes_then, self._collective_bytes_then = (
            now,
            kv_bytes,
            self.collective_bytes,
        )
        self.share_again_s = now + SHARING_WINDOW_S

        self.collective_wait_s = collective_wait_s(switches, kv_share)
        left = capacity * max(1 - taken, kv_floor(switches))
        for engine in engines:
            engine.pull.set_rate(now, left)
            engine.push.set_rate(now, left)
