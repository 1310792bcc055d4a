"""A network port as it was read, whichever collector read it."""

from dataclasses import dataclass

PINNED = 2**32 - 1
"""A 32-bit InfiniBand counter stops here, so it says nothing."""


@dataclass(slots=True)
class Port:
    name: str
    link: str
    """`ethernet` for the kernel's interfaces; anything else is an RDMA port."""
    at: float
    up: bool | None
    speed_bytes_per_s: float | None
    rx_bytes: int | None
    tx_bytes: int | None
    errors: int | None = None
    physical: bool = True
    pci_path: str = ""
    interface: str | None = None
    """The kernel's interface on the wire of an RDMA port."""
    members: tuple[str, ...] = ()
    """Of a bond."""
    counts_rdma: bool = False
    """An interface whose counters include RDMA, as a switchdev uplink's do."""


def sum_known(*counts: int | None) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
