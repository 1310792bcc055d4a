"""Proposes which NICs are for storage and which for compute, since nothing in sysfs says."""

import re
from collections import defaultdict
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
_USUAL_GPU_COUNTS = (4, 8)
"""A GB200 tray has four GPUs, and an HGX host has eight. A host whose GPUs are unknown may be either."""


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


def propose_roles(ports: list[Port], gpu_paths: list[str]) -> dict[str, NicRole] | None:
    """Return a role for some of the physical ports that are up, or None if nothing tells them apart.

    An RDMA port that is not for compute is for storage. If there is no such port, the fastest Ethernet is.
    """
    usable = [port for port in ports if port.up and port.physical]
    rdma = [port for port in usable if port.is_rdma]
    ethernet = [port for port in usable if not port.is_rdma]
    compute = _compute_ports(rdma, gpu_paths)
    if compute is None:
        return None
    storage = [port for port in rdma if port not in compute]
    if not storage and ethernet:
        storage = [max(ethernet, key=lambda port: port.speed_bytes_per_s or 0)]
    roles: dict[str, NicRole] = {port.name: "compute" for port in compute}
    return roles | {port.name: "storage" for port in storage}


def _compute_ports(rdma: list[Port], gpu_paths: list[str]) -> list[Port] | None:
    """Return the ports that share a PCIe switch with a GPU, or failing that, those of the main kind.

    Return None if there are more of them than the GPUs account for, since some are then for storage.
    """
    gpu_counts = (len(gpu_paths),) if gpu_paths else _USUAL_GPU_COUNTS
    beside_gpus = [port for port in rdma if any(_share_a_switch(port.pci_path, path) for path in gpu_paths)]
    if beside_gpus and _suits(len(beside_gpus), gpu_counts):
        return beside_gpus
    if len(rdma) <= 1:
        return []
    candidates = beside_gpus or rdma
    alike = _main_kind(candidates)
    if not alike or not _suits(len(alike), gpu_counts):
        return None
    # A link may have come up at a lower speed. It is then the one port that the set lacks.
    slower = [port for port in candidates if port not in alike and _card_of(port) == _card_of(alike[0])]
    if len(slower) == 1 and (len(alike) + 1) % min(gpu_counts) == 0:
        return alike + slower
    return alike


def _suits(port_count: int, gpu_counts: tuple[int, ...]) -> bool:
    """Say whether each GPU could have an equal share of this many ports. One more may be down."""
    return all(port_count <= gpus or port_count % gpus in (0, gpus - 1) for gpus in gpu_counts)


def _main_kind(ports: list[Port]) -> list[Port]:
    """Return the alike ports that have the most bandwidth together, or none if two kinds tie."""
    kinds = defaultdict[tuple[object, ...], list[Port]](list)
    for port in ports:
        kinds[*_card_of(port), port.speed_bytes_per_s].append(port)
    knows_speeds = all(port.speed_bytes_per_s for port in ports)

    def weight(alike: list[Port]) -> float:
        return sum(port.speed_bytes_per_s or 0 for port in alike) if knows_speeds else len(alike)

    first, *others = sorted(kinds.values(), key=weight, reverse=True)
    return [] if others and weight(others[0]) == weight(first) else first


def _card_of(port: Port) -> tuple[str, str]:
    return port.link, port.model


def _share_a_switch(one_path: str, other_path: str) -> bool:
    if not one_path or not other_path:
        return False
    _, _, below_root_complex = commonpath([one_path, other_path]).partition("/pci")
    return below_root_complex.count("/") >= _SWITCH_DEPTH
