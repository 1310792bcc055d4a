"""Proposes which NICs are for storage and which for compute, since nothing in sysfs says."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from os.path import commonpath
from typing import NamedTuple, Self, cast

from agents.collectors.port import Port
from twin.errors import InputError
from twin.specs.hardware import gbps
from twin.specs.topology import NicRole

_RULE = re.compile(r"(?P<pattern>.+)=(?P<role>storage|compute|other)(?:@(?P<gbps>\d{1,6}(?:\.\d+)?))?")
_SWITCH_DEPTH = 2
"""Devices under one PCIe switch share two levels below the root complex: a root port, and the switch."""


class NicRule(NamedTuple):
    """A rule comes from one `--nic` option."""

    pattern: str
    role: NicRole
    speed_bytes_per_s: float | None

    @classmethod
    def parse(cls, text: str) -> Self:
        rule = _RULE.fullmatch(text)
        if rule is None:
            raise InputError(
                f"--nic {text}: write it as PATTERN=storage|compute|other[@GBPS], as in mlx5_2=storage"
            )
        speed_gbps = float(rule["gbps"] or 0)
        return cls(rule["pattern"], cast(NicRole, rule["role"]), gbps(speed_gbps) if speed_gbps else None)

    def matches(self, port_name: str) -> bool:
        """Say whether the pattern names the port. A device's name stands for all of its ports."""
        device, _, _ = port_name.partition("/")
        return fnmatchcase(port_name, self.pattern) or fnmatchcase(device, self.pattern)


def propose_roles(ports: list[Port], gpu_paths: list[str]) -> dict[str, NicRole]:
    """Return a role for some of the physical ports that are up.

    An RDMA port that is not for compute is for storage. If there is no such port, the fastest Ethernet is.
    """
    usable = [port for port in ports if port.up and port.physical]
    rdma = [port for port in usable if port.is_rdma]
    ethernet = [port for port in usable if not port.is_rdma]
    compute = _compute_ports(rdma, gpu_paths)
    storage = [port for port in rdma if port not in compute]
    if not storage and ethernet:
        storage = [max(ethernet, key=lambda port: port.speed_bytes_per_s or 0)]
    roles: dict[str, NicRole] = {port.name: "compute" for port in compute}
    return roles | {port.name: "storage" for port in storage}


def _compute_ports(rdma: list[Port], gpu_paths: list[str]) -> list[Port]:
    """Return the ports that share a PCIe switch with a GPU, or failing that, those of the commonest kind."""
    beside_gpus = [port for port in rdma if any(_share_a_switch(port.pci_path, path) for path in gpu_paths)]
    if beside_gpus or len(rdma) <= 1:
        return beside_gpus
    [(commonest_link, _)] = Counter(port.link for port in rdma).most_common(1)
    return [port for port in rdma if port.link == commonest_link]


def _share_a_switch(one_path: str, other_path: str) -> bool:
    if not one_path or not other_path:
        return False
    _, _, below_root_complex = commonpath([one_path, other_path]).partition("/pci")
    return below_root_complex.count("/") >= _SWITCH_DEPTH
