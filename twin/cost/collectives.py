"""All-reduce and all-to-all: a latency, plus bytes over the slowest link that they cross."""

from math import ceil, log2
from typing import NamedTuple

from twin.specs.calibration import Calibration
from twin.specs.hardware import Hardware, gbps


class Transfer(NamedTuple):
    seconds: float
    nic_bytes: float = 0
    """What each GPU sends through its compute NIC."""


def all_reduce_traffic(size: float, gpus: int, sharp: bool) -> float:
    """Bytes that each GPU sends: once to a switch that reduces, else a reduce-scatter and a broadcast."""
    return size if sharp else 2 * (gpus - 1) / gpus * size


class Network:
    def __init__(self, hardware: Hardware, calibration: Calibration) -> None:
        self.hardware, self.calibration = hardware, calibration
        self.nvlink_bytes_per_s = hardware.gpu.nvlink_gb_per_s * 1e9
        self.nic_bytes_per_s = gbps(hardware.compute_nic_gbps) * calibration.nic_efficiency
        self.nic_latency_s = calibration.efa_s if hardware.fabric == "efa" else calibration.infiniband_s

    def domains(self, gpus: int) -> int:
        return ceil(gpus / self.hardware.nvlink_domain_gpus)

    def all_reduce(self, size: float, gpus: int) -> Transfer:
        """Inside each NVLink domain, then between the domains with one shard on each GPU's NIC."""
        if gpus == 1:
            return Transfer(0)
        domains = self.domains(gpus)
        local = ceil(gpus / domains)
        sent = all_reduce_traffic(size, local, sharp=False)
        if self.hardware.sharp:
            sent = min(sent, all_reduce_traffic(size, local, sharp=True) / self.calibration.sharp_efficiency)
        seconds = (
            self._latency_s(self.calibration.all_reduce_s, gpus)
            + sent / self.nvlink_bytes_per_s / self.calibration.nvlink_efficiency
        )
        if domains == 1:
            return Transfer(seconds)
        nic_bytes = all_reduce_traffic(size / local, domains, sharp=False)
        return Transfer(seconds + 2 * self.nic_latency_s + nic_bytes / self.nic_bytes_per_s, nic_bytes)

    def all_to_all(self, size: float, routes: int, gpus: int) -> Transfer:
        """One dispatch or combine, in which each GPU sends `size` bytes of tokens to `routes` experts.

        Across domains the quicker of two kernels runs. The low-latency one sends a copy for each route.
        The other sends one to each domain and forwards it there, for a second round of latency.
        """
        if gpus == 1:
            return Transfer(0)
        domains = self.domains(gpus)
        latency_s = self._latency_s(self.calibration.all_to_all_s, gpus)
        nvlink_s = (
            size * _copies(routes, gpus) / self.nvlink_bytes_per_s / self.calibration.all_to_all_efficiency
        )
        if domains == 1:
            return Transfer(latency_s + nvlink_s)
        latency_s += self.nic_latency_s
        direct, forwarded = size * routes * (1 - 1 / domains), size * _copies(routes, domains)
        return min(
            Transfer(latency_s + direct / self.nic_bytes_per_s, direct),
            Transfer(2 * latency_s + nvlink_s + forwarded / self.nic_bytes_per_s, forwarded),
        )

    def _latency_s(self, floor_s: float, gpus: int) -> float:
        return floor_s + self.calibration.peer_doubling_s * log2(gpus / 2)


def _copies(routes: int, peers: int) -> float:
    """How many of the other peers a token's routes reach, on average."""
    return (peers - 1) * (1 - (1 - 1 / peers) ** routes)
