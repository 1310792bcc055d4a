"""The machine that the agent runs on, as its collectors see it."""

from functools import partial
from os.path import realpath
from typing import Any

from agents.collectors import dcgm
from agents.collectors.ethernet import read_interfaces
from agents.collectors.http import scrape
from agents.collectors.infiniband import read_rdma_ports
from agents.collectors.nvml import read_gpus
from agents.collectors.read_queue import read_reads_in_flight
from agents.collectors.timed import Timed
from agents.node.nic_roles import NicRule
from agents.node.nics import Nics
from twin.specs.roles import Role
from twin.specs.sample import NodeSample


class Host:
    def __init__(
        self, name: str, role: Role | None, sysfs: str, rules: list[NicRule], dcgm_url: str | None
    ) -> None:
        self._name, self._role, self._sysfs, self._nics = name, role, sysfs, Nics(rules)
        self._rdma = Timed(partial(read_rdma_ports, sysfs))
        self._ethernet = Timed(partial(read_interfaces, sysfs, lambda name: bool(self._nics.rule_for(name))))
        self._gpus = Timed((lambda: dcgm.gpus_in(scrape(dcgm_url, dcgm.NAMES))) if dcgm_url else read_gpus)
        self._reads = Timed(partial(read_reads_in_flight, sysfs))
        self.collectors: dict[str, Timed[Any]] = {
            "infiniband": self._rdma,
            "ethernet": self._ethernet,
            "dcgm" if dcgm_url else "nvml": self._gpus,
            "read-queue": self._reads,
        }

    def sample(self) -> NodeSample:
        """From what the collectors last read."""
        gpus = self._gpus.value or []
        paths = [
            realpath(f"{self._sysfs}/bus/pci/devices/{gpu.pci_address}") for gpu in gpus if gpu.pci_address
        ]
        return NodeSample(
            name=self._name,
            role=self._role,
            nics=self._nics.read([*(self._rdma.value or ()), *(self._ethernet.value or ())], paths),
            gpus=gpus,
            reads_in_flight=self._reads.value,
            collectors={name: collector.health for name, collector in self.collectors.items()},
        )
