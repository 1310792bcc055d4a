"""Chooses ports for servers that bind them much later, as vLLM does once it has loaded its model.

A port from `bind(0)` will not do, because the kernel may give it to another listener in the meantime.
"""

import socket
import threading
from contextlib import suppress

PORTS = range(21_000, 29_000)
"""These lie below vLLM's own fixed ports (from 29500), and those that Linux hands out (from 32768)."""
BLOCK_SIZE = 50


class PortAllocator:
    """Hands out each port once, from blocks that no other allocator on this host uses.

    A block is claimed by binding its first port for UDP. That leaves the TCP port free,
    and the kernel ends the claim when the process ends.
    """

    def __init__(self, ports: range = PORTS) -> None:
        self._ports = ports
        self._unused = range(0)
        self._claims: list[socket.socket] = []
        self._lock = threading.Lock()

    def take(self, count: int) -> int:
        """Return the first of `count` consecutive free ports."""
        if not 1 <= count <= BLOCK_SIZE:
            raise ValueError(f"Ask for 1 to {BLOCK_SIZE} ports at once, not {count}.")
        with self._lock:
            while True:
                if len(self._unused) < count:
                    self._unused = self._claim_block()
                run = self._unused[:count]
                self._unused = self._unused[count:]
                if all(map(_is_free, run)):
                    return run.start

    def close(self) -> None:
        """Give up every block."""
        self._unused = range(0)
        for claim in self._claims:
            claim.close()

    def _claim_block(self) -> range:
        for first in self._ports[::BLOCK_SIZE]:
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind(("127.0.0.1", first))
            except OSError:
                claim.close()
                continue
            self._claims.append(claim)
            return range(first, first + BLOCK_SIZE)
        raise RuntimeError(f"Every port from {self._ports[0]} to {self._ports[-1]} is taken.")


def _is_free(port: int) -> bool:
    """Bind without SO_REUSEADDR, so that a port in TIME_WAIT counts as taken, as it does for some servers."""
    with suppress(OSError), socket.socket() as trial:
        trial.bind(("127.0.0.1", port))
        return True
    return False


_allocator = PortAllocator()


def free_ports(count: int) -> int:
    """Return the first of `count` consecutive ports that stay the caller's until this process ends."""
    return _allocator.take(count)


def free_port() -> int:
    return free_ports(1)
