"""Reads RDMA ports from sysfs: InfiniBand, RoCE, iWARP and EFA."""

import re
import time
from os.path import isdir, realpath
from typing import NamedTuple

from agents.collectors.collector import Absent
from agents.collectors.efa import PLACEHOLDER_BYTES_PER_S, is_efa
from agents.collectors.port import SATURATED_COUNTER, Port, sum_known
from agents.collectors.sysfs import list_folder, read_count, read_text
from twin.specs.hardware import gbps

ACTIVE_STATES = (4, 5)
"""A port is up in the states ACTIVE and ACTIVE_DEFER."""
WORD_BYTES = 4
"""The standard data counters count words of this size, whatever the link's width."""
_ERROR_COUNTERS = ("link_downed", "link_error_recovery", "port_rcv_errors")


class _ByteCounters(NamedTuple):
    """One of these files counts a direction's bytes. They are tried in this order."""

    wide_words: str
    """Old kernels have this 64-bit counter beside the standard one."""
    standard_words: str
    driver_bytes: str
    """The drivers efa and bnxt_re have this counter."""
    bytes_by_ip_version: tuple[str, str]
    """The driver irdma has these counters."""


_RECEIVED = _ByteCounters(
    wide_words="counters_ext/port_rcv_data_64",
    standard_words="counters/port_rcv_data",
    driver_bytes="hw_counters/rx_bytes",
    bytes_by_ip_version=("hw_counters/ip4InOctets", "hw_counters/ip6InOctets"),
)
_SENT = _ByteCounters(
    wide_words="counters_ext/port_xmit_data_64",
    standard_words="counters/port_xmit_data",
    driver_bytes="hw_counters/tx_bytes",
    bytes_by_ip_version=("hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"),
)


def read_rdma_ports(sysfs: str) -> list[Port]:
    root = f"{sysfs}/class/infiniband"
    ports = []
    for device in list_folder(root):
        for number in list_folder(f"{root}/{device}/ports"):
            ports.append(_read_port(root, device, number))
    if not ports:
        raise Absent("no RDMA device")
    return ports


def _read_port(root: str, device: str, number: str) -> Port:
    pci_folder = f"{root}/{device}/device"
    folder = f"{root}/{device}/ports/{number}"
    speed = _speed_bytes_per_s(folder)
    is_placeholder = speed == PLACEHOLDER_BYTES_PER_S and is_efa(device, read_text(f"{pci_folder}/vendor"))
    return Port(
        name=f"{device}/{number}",
        link="roce" if read_text(f"{folder}/link_layer") == "Ethernet" else "infiniband",
        at=time.monotonic(),
        up=_is_up(folder),
        speed_bytes_per_s=None if is_placeholder else speed,
        speed_is_placeholder=is_placeholder,
        model=read_text(f"{root}/{device}/hca_type"),
        rx_bytes=_read_bytes(folder, _RECEIVED),
        tx_bytes=_read_bytes(folder, _SENT),
        errors=sum_known(read_count(f"{folder}/counters/{counter}") for counter in _ERROR_COUNTERS),
        pci_path=realpath(pci_folder) if isdir(pci_folder) else "",  # noqa: PTH112
        interface=read_text(f"{folder}/gid_attrs/ndevs/0") or _find_interface(pci_folder, number),
    )


def _is_up(folder: str) -> bool | None:
    """Read a state such as `4: ACTIVE`."""
    state, _, _ = read_text(f"{folder}/state").partition(":")
    return int(state) in ACTIVE_STATES if state.isdecimal() else None


def _speed_bytes_per_s(folder: str) -> float | None:
    """Read a rate such as `400 Gb/sec (4X NDR)`. A rate of zero is unknown."""
    rate = re.match(r"\d+(\.\d+)?", read_text(f"{folder}/rate"))
    if rate is None:
        return None
    return gbps(float(rate.group())) or None


def _read_bytes(folder: str, counters: _ByteCounters) -> int | None:
    for file in counters.wide_words, counters.standard_words:
        words = read_count(f"{folder}/{file}")
        if words is not None:
            return None if words == SATURATED_COUNTER else words * WORD_BYTES
    total = read_count(f"{folder}/{counters.driver_bytes}")
    if total is not None:
        return total
    return sum_known(read_count(f"{folder}/{file}") for file in counters.bytes_by_ip_version)


def _find_interface(pci_folder: str, port_number: str) -> str | None:
    for name in list_folder(f"{pci_folder}/net"):
        # The kernel numbers a device's ports from 0, and RDMA numbers them from 1.
        dev_port = read_count(f"{pci_folder}/net/{name}/dev_port") or 0
        if str(dev_port + 1) == port_number:
            return name
    return None
