"""The monitor reads how much of each resource the fast simulator has used so far."""

from collections.abc import Mapping
from statistics import fmean

from twin.scheduling.scheduler import Scheduler
from twin.simulator.hardware import SimulatedHardware, SimulatedPool
from twin.simulator.instance import SimulatedInstance
from twin.simulator.links import Link
from twin.simulator.memory import Memory
from twin.simulator.prefill import PrefillInstance
from twin.simulator.request import Request
from twin.simulator.results.use import UseReading, decode_slots_share


class Monitor:
    def __init__(
        self,
        hardware: SimulatedHardware,
        instances: Mapping[str, SimulatedInstance],
        scheduler: Scheduler[Request],
    ) -> None:
        self._hardware = hardware
        self._instances = instances
        self._scheduler = scheduler

    def read(self, now: float) -> UseReading:
        passes_s = [
            each.busy_s(now) for each in self._instances.values() if isinstance(each, PrefillInstance)
        ]
        busy_s = {
            "store": [_mean_busy_s([self._hardware.store], now)],
            "prefill_compute": [sum(passes_s) / len(passes_s)],
        }
        held_shares = {"decode_slots": decode_slots_share(self._scheduler)}
        for role, pool in self._hardware.pools.items():
            busy_s |= self._links_of(pool, now)
            held_shares[f"{role}_hbm"] = _mean_held_share([engine.hbm for engine in pool.engines.values()])
            held_shares[f"{role}_buffer"] = _mean_held_share([node.buffer for node in pool.nodes])
        return UseReading(busy_s, held_shares)

    def _links_of(self, pool: SimulatedPool, now: float) -> dict[str, list[float]]:
        nodes = pool.nodes
        engines = pool.engines.values()
        collective_bytes = fmean(
            self._instances[name].nics.collective_bytes for name in pool.engines_by_instance
        )
        collectives_s = collective_bytes / pool.cost.network.nic_bytes_per_s
        return {
            f"{pool.role}_storage_nic": [
                _mean_busy_s([node.storage_rx for node in nodes], now),
                _mean_busy_s([node.storage_tx for node in nodes], now),
            ],
            f"{pool.role}_compute_nic": [
                _mean_busy_s([engine.pull for engine in engines], now) + collectives_s,
                _mean_busy_s([engine.push for engine in engines], now) + collectives_s,
            ],
            f"{pool.role}_submit": [_mean_busy_s([engine.submit for engine in engines], now)],
            f"{pool.role}_dram": [_mean_busy_s([node.dram for node in nodes], now)],
        }


def _mean_busy_s(links: list[Link], now: float) -> float:
    """Return the links' busy time so far, weighted by their capacities."""
    weighted_s = sum(link.busy_s(now) * link.capacity_bytes_per_s for link in links)
    return weighted_s / sum(link.capacity_bytes_per_s for link in links)


def _mean_held_share(memories: list[Memory]) -> float:
    """A memory that keeps a request waiting counts as full."""
    return sum(1 if memory.waiting else memory.held_share for memory in memories) / len(memories)
