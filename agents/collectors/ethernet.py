"""Reads the kernel's network interfaces from sysfs. RDMA traffic bypasses their counters."""

import time
from collections.abc import Callable
from os.path import exists

from agents.collectors.collector import Absent
from agents.collectors.port import Port
from agents.collectors.sysfs import list_folder, read_count, read_text
from twin.specs.hardware import gbps

MAX_INTERFACES = 64
"""A Kubernetes node has an interface for each pod. Configured ones are kept first, and then physical ones."""
_IS_UP = {"up": True, "down": False, "lowerlayerdown": False, "notpresent": False}
_IPOIB_TYPE = 32
_UNKNOWN_SPEED = 2**32 - 1


def read_interfaces(sysfs: str, is_configured: Callable[[str], bool]) -> list[Port]:
    root = f"{sysfs}/class/net"
    names = [name for name in list_folder(root) if name != "bonding_masters"]
    if not names:
        raise Absent("no network interface")
    physical = {name for name in names if _is_physical(f"{root}/{name}")}
    names.sort(key=lambda name: (not is_configured(name), name not in physical))
    names = names[:MAX_INTERFACES]
    switch_ids = _switchdev_ids(root, names)
    return [_read_port(f"{root}/{name}", name, name in physical, switch_ids) for name in names]


def _is_physical(folder: str) -> bool:
    return exists(f"{folder}/device") or exists(f"{folder}/bonding")  # noqa: PTH110


def _switchdev_ids(root: str, names: list[str]) -> set[str]:
    """Return the switch id of each card in switchdev mode. Such a card has ports named like pf0vf1."""
    representors = [name for name in names if read_text(f"{root}/{name}/phys_port_name").startswith("pf")]
    return {read_text(f"{root}/{name}/phys_switch_id") for name in representors} - {""}


def _read_port(folder: str, name: str, is_physical: bool, switch_ids: set[str]) -> Port:
    speed_mbps = read_count(f"{folder}/speed")
    return Port(
        name=name,
        link="ethernet",
        at=time.monotonic(),
        up=_IS_UP.get(read_text(f"{folder}/operstate")),
        speed_bytes_per_s=gbps(speed_mbps / 1000) if speed_mbps and speed_mbps < _UNKNOWN_SPEED else None,
        rx_bytes=read_count(f"{folder}/statistics/rx_bytes"),
        tx_bytes=read_count(f"{folder}/statistics/tx_bytes"),
        errors=read_count(f"{folder}/statistics/rx_crc_errors"),
        physical=is_physical and read_count(f"{folder}/type") != _IPOIB_TYPE,
        members=tuple(read_text(f"{folder}/bonding/slaves").split()),
        counts_rdma=bool(switch_ids) and read_text(f"{folder}/phys_switch_id") in switch_ids,
    )
