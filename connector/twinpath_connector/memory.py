"""The buffer's memory, which an engine's scheduler process shares with its workers."""

import ctypes
import mmap
import os
from math import ceil
from typing import Self

import numpy as np

from twinpath_connector.blocks import PAGE_BYTES, BlockFormat
from twinpath_connector.errors import SetupError

FEWEST_SLOTS = 2
PULL_FAILED = -1


class SharedMemory:
    """The slots, then a count of arrived layers for each slot, then one spare page.

    It is a memfd, so the size of /dev/shm does not limit it, and a killed engine leaves nothing behind.
    """

    def __init__(self, descriptor: int, block_format: BlockFormat, slots: int) -> None:
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self.slots = slots
        self.size = _size_for(block_format, slots)
        self.view = memoryview(mmap.mmap(descriptor, self.size))
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.view))
        self.spare_address = self.address + self.size - PAGE_BYTES
        self.arrived_layers = np.frombuffer(self.view, np.int32, slots, offset=slots * block_format.size)
        """Each slot has its count of verified layers, or PULL_FAILED. A worker's pass waits on these."""

    @classmethod
    def create(cls, block_format: BlockFormat, size: float) -> Self:
        slots = int(size // block_format.size)
        if slots < FEWEST_SLOTS:
            raise SetupError(
                f"The buffer of {size / 1e9:g} GB must hold at least {FEWEST_SLOTS} blocks of "
                f"{block_format.size / 1e9:.3g} GB."
            )
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if size > installed:
            raise SetupError(f"The buffer of {size / 1e9:g} GB exceeds this host's {installed / 1e9:.0f} GB.")
        descriptor = os.memfd_create("twinpath-buffer")
        os.posix_fallocate(descriptor, 0, _size_for(block_format, slots))
        return cls(descriptor, block_format, slots)

    @classmethod
    def attach(cls, path: str, block_format: BlockFormat, slots: int) -> Self:
        return cls(os.open(path, os.O_RDWR), block_format, slots)


def _size_for(block_format: BlockFormat, slots: int) -> int:
    counts_bytes = ceil(slots * np.int32().itemsize / PAGE_BYTES) * PAGE_BYTES
    return slots * block_format.size + counts_bytes + PAGE_BYTES
