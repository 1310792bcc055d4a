"""Reads under way on the block devices that can be remote. Clients in user space, as 3FS's is, show none."""

import re

from agents.collectors.sysfs import entries, text
from agents.collectors.timed import Absent

_DEVICES = re.compile(r"nvme\d+n\d+|rbd\d+|nbd\d+")


def read_reads_in_flight(sysfs: str) -> int:
    root = f"{sysfs}/block"
    remote = [
        name
        for name in entries(root)
        if _DEVICES.fullmatch(name)
        and text(f"{root}/{name}/device/transport") != "pcie"
        and text(f"{root}/{name}/size") != "0"
    ]
    reads = [int(both.split()[0]) for name in remote if (both := text(f"{root}/{name}/inflight"))]
    if not reads:
        raise Absent("no NVMe-oF, RBD or NBD device")
    return sum(reads)
