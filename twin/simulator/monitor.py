"""The monitor reads how much of each resource the fast simulator has used so far."""

from collections.abc import Mapping
from statistics import fmean

from twin.scheduling.scheduler import Scheduler
from twin.simulator.batching import BatchingInstance
from twin.simulator.hardware import SimulatedHardware, SimulatedPool
from twin.simulator.instance import SimulatedInstance
from twin.simulator.links import Link
from twin.simulator.memory import Memory
from twin.simulator.request import Request
from twin.simulator.results.use import UseReading, decode_slots_share


class Monitor:
    def __init__(
        self,
        hardware: SimulatedHardware,
        instances: Mapping[str, SimulatedInstance],
        batching: Mapping[str, BatchingInstance],
        scheduler: Scheduler[Request],
    ) -> None:
        self._hardware = hardware
        self._instances = instances
        self._batching = batching
        self._scheduler = scheduler

    def read(self, now: float) -> UseReading:
        for instance in self._batching.values():
            instance.catch_up()
        pools = self._hardware.pools
        reading = UseReading({"store": [_mean_busy_s([self._hardware.store], now)]}, {}, {})
        for role, pool in pools.items():
            reading.busy_s.update(self._links_of(pool, now))
            reading.held_shares[f"{role}_hbm"] = _mean_held_share(
                [each.hbm for each in pool.engines.values()]
            )
            reading.held_shares[f"{role}_buffer"] = _mean_held_share([node.buffer for node in pool.nodes])
            if role != "decode":
                full_s = fmean(gpus.in_full_passes.total_s(now) for gpus in self._gpus_of(pool))
                reading.full_s[f"{role}_compute"] = [full_s]

        prefilling = self._gpus_of(pools.get("prefill") or pools["colocated"])
        reading.busy_s["prefill_compute"] = [fmean(gpus.in_passes.total_s(now) for gpus in prefilling)]
        if "colocated" in pools:
            colocated = self._gpus_of(pools["colocated"])
            reading.busy_s["colocated_compute"] = [fmean(gpus.in_steps.total_s(now) for gpus in colocated)]
        if "decode" in pools:
            reading.held_shares["decode_slots"] = decode_slots_share(self._scheduler)
        return reading

    def _gpus_of(self, pool: SimulatedPool) -> list[SimulatedInstance]:
        return [self._instances[name] for name in pool.engines_by_instance]

    def _links_of(self, pool: SimulatedPool, now: float) -> dict[str, list[float]]:
        nodes = pool.nodes
        engines = pool.engines.values()
        collective_bytes = fmean(gpus.nics.collective_bytes for gpus in self._gpus_of(pool))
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
            f"{pool.role}_pcie": [_mean_busy_s([engine.pcie for engine in engines], now)],
            f"{pool.role}_dram": [_mean_busy_s([node.dram for node in nodes], now)],
        }


def _mean_busy_s(links: list[Link], now: float) -> float:
    """Return the links' busy time so far, weighted by their capacities."""
    weighted_s = 0.0
    capacity_bytes_per_s = 0.0
    for link in links:
        weighted_s += link.busy_s(now) * link.capacity_bytes_per_s
        capacity_bytes_per_s += link.capacity_bytes_per_s
    return weighted_s / capacity_bytes_per_s


def _mean_held_share(memories: list[Memory]) -> float:
    """A memory that keeps a request waiting counts as full."""
    shares = 0.0
    for memory in memories:
        shares += 1.0 if memory.is_wanted else memory.held_share
    return shares / len(memories)
