"""Shared links and memories. A link serves bytes in the order booked, so contention is arithmetic."""

from collections import deque
from collections.abc import Callable

from twin.simulator.request import Request


class Link:
    __slots__ = ("booked_bytes", "capacity_bytes_per_s", "free_s", "s_per_byte")

    def __init__(self, bytes_per_s: float) -> None:
        self.capacity_bytes_per_s = bytes_per_s
        self.s_per_byte = 1 / bytes_per_s
        """At the rate that is left for KV."""
        self.free_s = 0.0
        self.booked_bytes = 0.0

    def backlog_bytes(self, now: float) -> float:
        return max(0, self.free_s - now) / self.s_per_byte

    def carried_bytes(self, now: float) -> float:
        return self.booked_bytes - self.backlog_bytes(now) if self.free_s > now else self.booked_bytes

    def set_rate(self, now: float, bytes_per_s: float) -> None:
        if self.free_s > now:
            self.free_s = now + self.backlog_bytes(now) / bytes_per_s
        self.s_per_byte = 1 / bytes_per_s


Route = tuple[tuple[Link, float], ...]
"""Links, each with how many times a byte crosses it."""


def carry(route: Route, size: float, now: float, alone_s_per_byte: float = 0.0) -> float:
    """Book bytes that are ready now. They cut through, and have arrived when the last link is done."""
    size = float(size)  # CPython is much quicker when both operands are floats
    done_s = now + size * alone_s_per_byte
    for link, crossings in route:
        load, free_s = size * crossings, link.free_s
        link.booked_bytes += load
        link.free_s = free_s = (free_s if free_s > now else now) + load * link.s_per_byte
        if free_s > done_s:
            done_s = free_s
    return done_s


class Memory:
    """Space that requests take in turn."""

    __slots__ = ("capacity_bytes", "used_bytes", "waiting")

    def __init__(self, capacity_bytes: float) -> None:
        self.capacity_bytes = int(capacity_bytes)
        self.used_bytes = 0
        self.waiting = deque[tuple[int, Callable[[Request], None], Request]]()

    def take(self, size: int, then: Callable[[Request], None], request: Request) -> None:
        if self.waiting or self.used_bytes + size > self.capacity_bytes:
            self.waiting.append((size, then, request))
        else:
            self.used_bytes += size
            then(request)

    def free(self, size: int) -> None:
        self.used_bytes -= size
        while self.waiting and self.used_bytes + self.waiting[0][0] <= self.capacity_bytes:
            size, then, request = self.waiting.popleft()
            self.used_bytes += size
            then(request)
