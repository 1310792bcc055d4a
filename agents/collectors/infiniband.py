"""RDMA ports from sysfs: InfiniBand, RoCE, iWARP and EFA."""

import re
import time
from os.path import isdir, realpath

from agents.collectors.port import PINNED, Port, sum_known
from agents.collectors.sysfs import count, entries, text
from agents.collectors.timed import Absent
from twin.specs.hardware import gbps

ACTIVE_STATES = (4, 5)
WORD_BYTES = 4
"""The unit of the standard data counters, whatever the link's width."""
_ERRORS = ("link_downed", "link_error_recovery", "port_rcv_errors")


def read_rdma_ports(sysfs: str) -> list[Port]:
    root = f"{sysfs}/class/infiniband"
    ports = [
        _port(root, name, number) for name in entries(root) for number in entries(f"{root}/{name}/ports")
    ]
    if not ports:
        raise Absent("no RDMA device")
    return ports


def _port(root: str, name: str, number: str) -> Port:
    device, folder = f"{root}/{name}/device", f"{root}/{name}/ports/{number}"
    state, rate = text(f"{folder}/state").partition(":")[0], re.match(r"\d+(\.\d+)?", text(f"{folder}/rate"))
    on_bus = isdir(device)  # noqa: PTH112
    return Port(
        name=f"{name}/{number}",
        link="roce" if text(f"{folder}/link_layer") == "Ethernet" else "infiniband",
        at=time.monotonic(),
        up=int(state) in ACTIVE_STATES if state.isdecimal() else None,
        speed_bytes_per_s=(gbps(float(rate[0])) or None) if rate else None,
        rx_bytes=_bytes(folder, "rcv", "rx", "In"),
        tx_bytes=_bytes(folder, "xmit", "tx", "Out"),
        errors=sum_known(*(count(f"{folder}/counters/{error}") for error in _ERRORS)),
        pci_path=realpath(device) if on_bus else "",
        interface=text(f"{folder}/gid_attrs/ndevs/0") or _interface(device, number),
    )


def _bytes(folder: str, standard: str, driver: str, intel: str) -> int | None:
    """The wide counter of old kernels, else the standard one, else those of efa and bnxt_re, else irdma's."""
    for file in f"counters_ext/port_{standard}_data_64", f"counters/port_{standard}_data":
        if (words := count(f"{folder}/{file}")) is not None:
            return None if words == PINNED else words * WORD_BYTES
    if (total := count(f"{folder}/hw_counters/{driver}_bytes")) is not None:
        return total
    return sum_known(*(count(f"{folder}/hw_counters/ip{version}{intel}Octets") for version in (4, 6)))


def _interface(device: str, number: str) -> str | None:
    names = entries(f"{device}/net")
    return next((n for n in names if str((count(f"{device}/net/{n}/dev_port") or 0) + 1) == number), None)
