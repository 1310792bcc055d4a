"""The cost of an all-reduce or an all-to-all: a latency, plus its bytes over the links that it crosses."""

from math import ceil, log2

from twin.specs.calibration import Calibration
from twin.specs.hardware import Hardware, gbps


class CollectiveCost:
    def __init__(self, seconds: float, nic_bytes: float = 0.0) -> None:
        self.seconds = seconds
        self.nic_bytes = nic_bytes
        """Each GPU sends this many bytes through its compute NIC."""


def ring_all_reduce_bytes(size_bytes: float, gpus: int) -> float:
    """Return the bytes that each GPU sends in a reduce-scatter followed by an all-gather."""
    return 2 * (gpus - 1) / gpus * size_bytes


class CollectiveNetwork:
    """The links between an instance's GPUs: NVLink inside a domain, and compute NICs between domains."""

    def __init__(self, hardware: Hardware, calibration: Calibration) -> None:
        self._domain_gpus = hardware.nvlink_domain_gpus
        self._has_sharp = hardware.sharp
        self._calibration = calibration
        self.nvlink_bytes_per_s = hardware.gpu.nvlink_gb_per_s * 1e9
        self.nic_bytes_per_s = gbps(hardware.compute_nic_gbps) * calibration.nic_efficiency
        self.nic_latency_s = calibration.efa_s if hardware.fabric == "efa" else calibration.infiniband_s

    def domains(self, gpus: int) -> int:
        """Return the number of NVLink domains that so many GPUs span."""
        return ceil(gpus / self._domain_gpus)

    def all_reduce(self, size_bytes: float, gpus: int) -> CollectiveCost:
        """Reduce inside each NVLink domain, then between the domains with one shard on each GPU's NIC.

        Inside a domain the quicker of two kernels runs. In one shot, each GPU sends everything to every peer.
        In two shots it sends far less, for a second round of latency.
        """
        if gpus == 1:
            return CollectiveCost(0)
        calibration = self._calibration
        domains = self.domains(gpus)
        domain_gpus = ceil(gpus / domains)

        nvlink_bytes = ring_all_reduce_bytes(size_bytes, domain_gpus)
        if self._has_sharp:
            # Each GPU sends its data only once to a switch that reduces, but at a lower rate.
            nvlink_bytes = min(nvlink_bytes, size_bytes / calibration.sharp_efficiency)
        bytes_per_s = self.nvlink_bytes_per_s * calibration.nvlink_efficiency
        latency_s = self._latency_s(calibration.all_reduce_s, gpus)
        one_shot_s = latency_s + (domain_gpus - 1) * size_bytes / bytes_per_s
        two_shots_s = 2 * latency_s + nvlink_bytes / bytes_per_s
        inside_s = min(one_shot_s, two_shots_s)
        if domains == 1:
            return CollectiveCost(inside_s)

        nic_bytes = ring_all_reduce_bytes(size_bytes / domain_gpus, domains)
        return CollectiveCost(inside_s + 2 * self.nic_latency_s + nic_bytes / self.nic_bytes_per_s, nic_bytes)

    def all_to_all(self, size_bytes: float, routes: int, gpus: int) -> CollectiveCost:
        """Time one dispatch or combine, in which each GPU sends `size_bytes` of tokens to `routes` experts.

        Across domains the quicker of two kernels runs. The low-latency kernel sends a copy for each route.
        The other sends one copy to each domain and forwards it there, for a second round of latency.
        """
        if gpus == 1:
            return CollectiveCost(0)
        calibration = self._calibration
        domains = self.domains(gpus)
        latency_s = self._latency_s(calibration.all_to_all_s, gpus)
        nvlink_bytes = size_bytes * _peers_reached(routes, gpus)
        nvlink_s = nvlink_bytes / self.nvlink_bytes_per_s / calibration.all_to_all_efficiency
        if domains == 1:
            return CollectiveCost(latency_s + nvlink_s)

        latency_s += self.nic_latency_s
        direct_bytes = size_bytes * routes * (1 - 1 / domains)
        direct_s = latency_s + direct_bytes / self.nic_bytes_per_s
        forwarded_bytes = size_bytes * _peers_reached(routes, domains)
        forwarded_s = 2 * latency_s + nvlink_s + forwarded_bytes / self.nic_bytes_per_s
        if direct_s < forwarded_s:
            return CollectiveCost(direct_s, direct_bytes)
        return CollectiveCost(forwarded_s, forwarded_bytes)

    def _latency_s(self, pair_latency_s: float, gpus: int) -> float:
        return pair_latency_s + self._calibration.peer_doubling_s * log2(gpus / 2)


def _peers_reached(routes: int, peers: int) -> float:
    """Return how many of the other peers a token's routes reach, on average."""
    return (peers - 1) * (1 - (1 - 1 / peers) ** routes)
