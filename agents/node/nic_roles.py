"""Which NICs are for storage, and which for compute. Nothing in sysfs says, so the agent only proposes."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from os.path import commonpath
from typing import NamedTuple, cast

from agents.collectors.port import Port
from twin.errors import InputError
from twin.specs.hardware import gbps
from twin.specs.topology import NicRole


class NicRule(NamedTuple):
    pattern: str
    role: NicRole
    speed_bytes_per_s: float | None

    @classmethod
    def parse(cls, text: str) -> "NicRule":
        if not (found := re.fullmatch(r"(.+)=(storage|compute|other)(?:@(\d{1,6}(?:\.\d+)?))?", text)):
            raise InputError(
                f"--nic {text}: write it as PATTERN=storage|compute|other[@GBPS], as in mlx5_2=storage"
            )
        return cls(found[1], cast(NicRole, found[2]), gbps(float(found[3] or 0)) or None)

    def matches(self, name: str) -> bool:
        """A device's name stands for all of its ports."""
        return fnmatchcase(name, self.pattern) or fnmatchcase(name.partition("/")[0], self.pattern)


def propose(ports: list[Port], gpu_paths: list[str]) -> dict[str, NicRole]:
    """Compute NICs share a PCIe switch with a GPU, or failing that are the commonest kind of RDMA port.

    Any other RDMA port is for storage, or failing that the fastest Ethernet. One that is down gets none.
    """
    live = [port for port in ports if port.up and port.physical]
    rdma = [port for port in live if port.link != "ethernet"]
    compute = [port for port in rdma if any(_share_a_switch(port.pci_path, path) for path in gpu_paths)]
    if not compute and len(rdma) > 1:
        commonest = Counter(port.link for port in rdma).most_common(1)[0][0]
        compute = [port for port in rdma if port.link == commonest]
    ethernet = [port for port in live if port.link == "ethernet"]
    fastest = sorted(ethernet, key=lambda port: -(port.speed_bytes_per_s or 0))[:1]
    storage = [port for port in rdma if port not in compute] or fastest
    return {port.name: "compute" if port in compute else "storage" for port in compute + storage}


def _share_a_switch(one: str, other: str) -> bool:
    """Below the root complex, both paths pass the same root port and the same switch."""
    return bool(one and other) and commonpath([one, other]).partition("/pci")[2].count("/") >= 2
