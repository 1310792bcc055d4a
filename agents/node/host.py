"""The machine that the agent runs on, as its collectors see it."""

from functools import partial
from typing import Any

from agents.collectors import dcgm, nvml, pci
from agents.collectors.collector import Collector
from agents.collectors.ethernet import read_interfaces
from agents.collectors.http import scrape
from agents.collectors.infiniband import read_rdma_ports
from agents.collectors.read_queue import count_reads_in_flight
from agents.node.nic_roles import NicRule
from agents.node.nics import NicTracker
from twin.specs.roles import Role
from twin.specs.sample import GpuSample, NodeSample


class HostMonitor:
    """A new collector is an entry in `collectors`, and the field of `sample` that its value fills."""

    def __init__(
        self, name: str, role: Role | None, sysfs: str, rules: list[NicRule], dcgm_url: str | None
    ) -> None:
        self._name = name
        self._role = role
        self._sysfs = sysfs
        self._nics = NicTracker(rules)
        self._gpus_on_the_bus = pci.gpu_addresses(sysfs)
        self._gpu_source = "dcgm" if dcgm_url else "nvml"
        self.collectors: dict[str, Collector[Any]] = {
            "infiniband": Collector(partial(read_rdma_ports, sysfs)),
            "ethernet": Collector(partial(read_interfaces, sysfs, self._nics.has_rule)),
            self._gpu_source: Collector(partial(_read_gpus, dcgm_url)),
            "read-queue": Collector(partial(count_reads_in_flight, sysfs)),
        }

    def sample(self) -> NodeSample:
        """Make a sample of what the collectors last read."""
        values = {name: collector.value for name, collector in self.collectors.items()}
        ports = (values["infiniband"] or []) + (values["ethernet"] or [])
        gpus = values[self._gpu_source] or []
        return NodeSample(
            name=self._name,
            role=self._role,
            nics=self._nics.read(ports, self._pci_paths(gpus)),
            gpus=gpus,
            reads_in_flight=values["read-queue"],
            collectors={name: collector.health for name, collector in self.collectors.items()},
        )

    def _pci_paths(self, gpus: list[GpuSample]) -> list[str]:
        """Return the path of each of the host's GPUs. In a container, NVML may show only some, or none."""
        addresses = {*self._gpus_on_the_bus, *(gpu.pci_address for gpu in gpus if gpu.pci_address)}
        return [pci.pci_path(self._sysfs, address) for address in sorted(addresses)]


def _read_gpus(dcgm_url: str | None) -> list[GpuSample]:
    if dcgm_url:
        return dcgm.gpus_in(scrape(dcgm_url, dcgm.NAMES))
    return nvml.read_gpus()
