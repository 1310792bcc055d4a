"""Counts the reads under way on remote block devices. A client in user space, such as 3FS's, shows none."""

import re

from agents.collectors.collector import Absent
from agents.collectors.sysfs import list_folder, read_text

_MAYBE_REMOTE = re.compile(r"nvme\d+n\d+|rbd\d+|nbd\d+")


def count_reads_in_flight(sysfs: str) -> int:
    counts = []
    for name in list_folder(f"{sysfs}/block"):
        folder = f"{sysfs}/block/{name}"
        if not (_MAYBE_REMOTE.fullmatch(name) and _is_remote_and_attached(folder)):
            continue
        if inflight := read_text(f"{folder}/inflight"):
            reads, *_writes = inflight.split()
            counts.append(int(reads))
    if not counts:
        raise Absent("no NVMe-oF, RBD or NBD device")
    return sum(counts)


def _is_remote_and_attached(folder: str) -> bool:
    return read_text(f"{folder}/device/transport") != "pcie" and read_text(f"{folder}/size") != "0"
