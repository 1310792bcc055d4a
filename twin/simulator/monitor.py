"""How much of each kind of resource is in use, over time."""

from collections.abc import Iterable
from math import ceil, log2
from statistics import fmean

import numpy as np

from twin.simulator.hardware import Fleet
from twin.simulator.links import Link, Memory
from twin.simulator.lockstep import Lockstep
from twin.simulator.request import Floats
from twin.simulator.twin import Twin

MOST_POINTS = 200


class Monitor:
    """Keeps a bounded series: when it is full, every other point goes and the interval doubles."""

    def __init__(self, twin: Twin, at_least_s: float) -> None:
        """`at_least_s` is how long the run is known to last."""
        self.twin, self.interval_s = twin, 2.0 ** ceil(log2(max(1 / 16, at_least_s / MOST_POINTS)))
        self._points = [self._point()]

    @property
    def next_s(self) -> float:
        return len(self._points) * self.interval_s

    def sample(self) -> None:
        self._points.append(self._point())
        if len(self._points) > MOST_POINTS:
            self._points, self.interval_s = self._points[::2], 2 * self.interval_s

    def series(self) -> tuple[Floats, dict[str, Floats]]:
        """For each interval: its end, and each resource's use from 0 to 1."""
        points = self._points if len(self._points) > 1 else self._points * 2
        use = {name: np.diff([busy[name] for busy, _ in points]) / self.interval_s for name in points[0][0]}
        for direction in [name for name in use if ":" in name]:  # a duplex link is as busy as its busier way
            name = direction.partition(":")[0]
            use[name] = np.maximum(use.pop(direction), use.get(name, 0))
        use |= {name: np.array([held[name] for _, held in points[1:]]) for name in points[0][1]}
        ends_s = np.arange(1.0, len(points)) * self.interval_s
        return ends_s, {name: values.clip(0, 1) for name, values in use.items()}

    def _point(self) -> tuple[dict[str, float], dict[str, float]]:
        twin = self.twin
        passes_s = [instance.busy_s(twin.clock.now) for instance in twin.prefillers]
        busy = {"store": self._busy_s([twin.store]), "prefill_compute": sum(passes_s) / len(passes_s)}
        busy |= self._links(twin.prefill, twin.prefillers) | self._links(twin.decode, twin.decoders)
        held = {}
        for fleet in twin.prefill, twin.decode:
            held[f"{fleet.role}_hbm"] = _share([engine.hbm for engine in fleet.engines])
            held[f"{fleet.role}_buffer"] = _share([host.buffer for host in fleet.hosts])
        ledgers = twin.dispatcher.scheduler.groups
        held["decode_slots"] = sum(1 if group.queue else group.reserved_share for group in ledgers) / len(
            ledgers
        )
        return busy, held

    def _links(self, fleet: Fleet, instances: Iterable[Lockstep]) -> dict[str, float]:
        hosts, engines, role = fleet.hosts, fleet.engines, fleet.role
        collectives_s = (
            fmean(instance.collective_bytes for instance in instances) / fleet.cost.network.nic_bytes_per_s
        )
        return {
            f"{role}_storage_nic:read": self._busy_s([host.storage_rx for host in hosts]),
            f"{role}_storage_nic:write": self._busy_s([host.storage_tx for host in hosts]),
            f"{role}_compute_nic:pull": self._busy_s([engine.pull for engine in engines]) + collectives_s,
            f"{role}_compute_nic:push": self._busy_s([engine.push for engine in engines]) + collectives_s,
            f"{role}_submit": self._busy_s([engine.submit for engine in engines]),
            f"{role}_dram": self._busy_s([host.dram for host in hosts]),
        }

    def _busy_s(self, links: list[Link]) -> float:
        now, carried, capacity = self.twin.clock.now, 0.0, 0.0
        for link in links:
            carried += link.busy_s(now) * link.capacity_bytes_per_s
            capacity += link.capacity_bytes_per_s
        return carried / capacity


def _share(memories: list[Memory]) -> float:
    """One that keeps a request waiting is full."""
    return sum(1 if memory.waiting else memory.held_share for memory in memories) / len(memories)
