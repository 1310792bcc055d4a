"""Every instance's engines step together, and share their NICs between KV and collectives."""

from typing import Final

from twin.cost.instance import InstanceCost, StepCost
from twin.cost.isolation import collective_wait_s, kv_floor
from twin.simulator.clock import Clock
from twin.simulator.hardware import SimulatedEngine
from twin.simulator.links import carry
from twin.specs.policy import FabricSettings, Switches

SHARING_WINDOW_S: Final = 2.0


class NicSharing:
    """Collectives are far too many to be events, so they and KV each see the other's recent mean load.

    The exception is a prefill pass, which is long and unlike the one before, so its collectives are booked.
    """

    def __init__(self, engines: list[SimulatedEngine], tp: int, settings: FabricSettings) -> None:
        self.follow(settings)
        self.collective_bytes = 0.0
        """Collectives that are not booked on the links have sent this much through each GPU's NIC."""
        self.collective_wait_s = 0.0
        """KV traffic delays each collective by this much."""
        self.next_update_s = 0.0
        self._engines = engines
        self._tp = tp
        self._booked_collective_bytes = 0.0
        self._nic_links = tuple((link, 1.0) for each in engines for link in (each.pull, each.push))
        self._updated_s = 0.0
        self._collective_bytes_then = 0.0
        self._kv_bytes_then = 0.0

    def follow(self, settings: FabricSettings) -> None:
        self._settings = settings
        self._least_kv_share = kv_floor(settings)

    def book_collectives(self, now: float, nic_bytes: float) -> None:
        """Book one pass's collectives on the NICs, where KV that is booked later must wait for them."""
        if nic_bytes:
            carry(self._nic_links, nic_bytes * self._tp, now)
            self._booked_collective_bytes += nic_bytes * self._tp

    def update(self, now: float) -> None:
        engines = self._engines
        capacity = engines[0].push.capacity_bytes_per_s
        window_bytes = capacity * max(now - self._updated_s, SHARING_WINDOW_S)
        booked_bytes = 0.0
        for engine in engines:
            booked_bytes += engine.pull.booked_bytes + engine.push.booked_bytes
        kv_bytes = booked_bytes / (2 * len(engines)) - self._booked_collective_bytes
        kv_share = min(1.0, (kv_bytes - self._kv_bytes_then) / window_bytes)
        collective_share = (self.collective_bytes - self._collective_bytes_then) * self._tp / window_bytes

        self.collective_wait_s = collective_wait_s(self._settings, kv_share)
        kv_bytes_per_s = capacity * max(1 - collective_share, self._least_kv_share)
        for engine in engines:
            engine.pull.set_rate(now, kv_bytes_per_s)
            engine.push.set_rate(now, kv_bytes_per_s)

        self._updated_s = now
        self._kv_bytes_then = kv_bytes
        self._collective_bytes_then = self.collective_bytes
        self.next_update_s = now + SHARING_WINDOW_S


class BusyTime:
    """This adds up the time for which something is in use, or a share of it is."""

    def __init__(self) -> None:
        self.share = 0.0
        self._since_s = 0.0
        self._earlier_s = 0.0

    def set(self, now: float, share: float) -> None:
        self._earlier_s = self.total_s(now)
        self._since_s = now
        self.share = share

    def total_s(self, now: float) -> float:
        return self._earlier_s + self.share * (now - self._since_s)


class SimulatedInstance:
    """These are an instance's GPUs. A `PrefillInstance` or a `BatchingInstance` decides what they run."""

    def __init__(
        self, clock: Clock, cost: InstanceCost, engines: list[SimulatedEngine], switches: Switches
    ) -> None:
        self.clock = clock
        self.cost = cost
        self.engines = engines
        self.nics = NicSharing(engines, cost.layout.tp, switches)
        self.slowdown = 1.0
        """The instance's slowest GPU takes this many times as long as it should, and the others wait."""
        self.in_steps = BusyTime()
        self.in_passes = BusyTime()
        """Passes are the steps that compute prompts."""
        self.in_full_passes = BusyTime()
        """Each pass is weighted by how full it was. One with room to spare is not a limit."""

    def follow(self, switches: Switches) -> None:
        self.nics.follow(switches)

    def set_prompt_load(self, in_pass: float, fullness: float) -> None:
        self.in_passes.set(self.clock.now, in_pass)
        self.in_full_passes.set(self.clock.now, fullness)

    def duration_s(self, step: StepCost) -> float:
        """Return how long a pass or a step takes now, with KV traffic's delay to its collectives."""
        seconds = self.slowdown * step.seconds
        if step.nic_collectives:
            if self.clock.now >= self.nics.next_update_s:
                self.nics.update(self.clock.now)
            seconds += step.nic_collectives * self.nics.collective_wait_s
        return seconds
