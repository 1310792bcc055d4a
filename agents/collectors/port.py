"""A network port as it was read, whichever collector read it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

SATURATED_COUNTER = 2**32 - 1
"""A 32-bit InfiniBand counter stops at this value, after which it says nothing."""


@dataclass(slots=True)
class Port:
    name: str
    link: Literal["ethernet", "infiniband", "roce"]
    """The link is `ethernet` for one of the kernel's interfaces. The others are RDMA ports."""
    at: float
    up: bool | None
    speed_bytes_per_s: float | None
    rx_bytes: int | None
    tx_bytes: int | None
    errors: int | None = None
    physical: bool = True
    """A role is proposed only for a physical port."""
    speed_is_placeholder: bool = False
    """The driver reported a speed that it does not know, so `speed_bytes_per_s` is None."""
    model: str = ""
    """An RDMA card names its model so, as in `MT4129`."""
    pci_path: str = ""
    interface: str | None = None
    """An RDMA port shares its wire with this kernel interface."""
    members: tuple[str, ...] = ()
    """A bond has these interfaces as its members."""
    counts_rdma: bool = False
    """This interface's counters include RDMA traffic, as a switchdev uplink's do."""

    @property
    def is_rdma(self) -> bool:
        return self.link != "ethernet"


def sum_known(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
