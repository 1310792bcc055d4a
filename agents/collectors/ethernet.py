"""The kernel's network interfaces from sysfs. RDMA traffic bypasses their counters."""

import time
from collections.abc import Callable
from os.path import exists

from agents.collectors.port import Port
from agents.collectors.sysfs import count, entries, text
from agents.collectors.timed import Absent
from twin.specs.hardware import gbps

MOST_INTERFACES = 64
"""A Kubernetes node has one for each pod. Configured ones come first, then physical ones."""
UP = {"up": True, "down": False, "lowerlayerdown": False, "notpresent": False}
_IPOIB = 32


def read_interfaces(sysfs: str, configured: Callable[[str], bool]) -> list[Port]:
    root = f"{sysfs}/class/net"
    physical = {
        name: exists(f"{root}/{name}/device") or exists(f"{root}/{name}/bonding")  # noqa: PTH110
        for name in entries(root)
        if name != "bonding_masters"
    }
    if not physical:
        raise Absent("no network interface")
    names = sorted(physical, key=lambda name: (not configured(name), not physical[name]))[:MOST_INTERFACES]
    # A card is in switchdev mode if it has representors, which are named like pf0vf1.
    switched = [name for name in names if text(f"{root}/{name}/phys_port_name").startswith("pf")]
    switches = {text(f"{root}/{name}/phys_switch_id") for name in switched} - {""}
    return [_port(f"{root}/{name}", name, physical[name], switches) for name in names]


def _port(folder: str, name: str, physical: bool, switches: set[str]) -> Port:
    megabits = count(f"{folder}/speed")
    return Port(
        name=name,
        link="ethernet",
        at=time.monotonic(),
        up=UP.get(text(f"{folder}/operstate")),
        speed_bytes_per_s=gbps(megabits / 1000) if megabits and megabits < 2**32 - 1 else None,
        rx_bytes=count(f"{folder}/statistics/rx_bytes"),
        tx_bytes=count(f"{folder}/statistics/tx_bytes"),
        errors=count(f"{folder}/statistics/rx_crc_errors"),
        physical=physical and count(f"{folder}/type") != _IPOIB,
        members=tuple(text(f"{folder}/bonding/slaves").split()),
        counts_rdma=bool(switches) and text(f"{folder}/phys_switch_id") in switches,
    )
