"""A link serves bytes in the order of their booking, so contention is arithmetic and needs no events."""

from typing import NamedTuple


class _SpeedChange(NamedTuple):
    """A link's totals at the moment when a fault last changed its speed."""

    carried_bytes: float
    busy_s: float
    speed: float


class Link:
    __slots__ = ("_last_change", "booked_bytes", "capacity_bytes_per_s", "free_s", "s_per_byte")

    def __init__(self, bytes_per_s: float) -> None:
        self.capacity_bytes_per_s = bytes_per_s
        self.s_per_byte = 1 / bytes_per_s
        """KV moves at this pace, which leaves out what collectives and faults take of the capacity."""
        self.free_s = 0.0
        """Everything booked so far will have crossed by this time."""
        self.booked_bytes = 0.0
        self._last_change = _SpeedChange(carried_bytes=0.0, busy_s=0.0, speed=1.0)

    def backlog_bytes(self, now: float) -> float:
        return (self.free_s - now) / self.s_per_byte if self.free_s > now else 0.0

    def carried_bytes(self, now: float) -> float:
        return self.booked_bytes - self.backlog_bytes(now)

    def busy_s(self, now: float) -> float:
        change = self._last_change
        bytes_since = self.carried_bytes(now) - change.carried_bytes
        return change.busy_s + bytes_since / (change.speed * self.capacity_bytes_per_s)

    def throttle(self, now: float, speed: float) -> None:
        """Slow the link to the share `speed` of its capacity, as a fault does."""
        self._last_change = _SpeedChange(self.carried_bytes(now), self.busy_s(now), speed)
        self.set_rate(now, speed * self.capacity_bytes_per_s)

    def set_rate(self, now: float, bytes_per_s: float) -> None:
        if self.free_s > now:
            self.free_s = now + self.backlog_bytes(now) / bytes_per_s
        self.s_per_byte = 1 / bytes_per_s


Route = tuple[tuple[Link, float], ...]
"""A route lists its links, each with the number of times that a byte crosses it."""


def carry(route: Route, size_bytes: float, now: float, least_s_per_byte: float = 0.0) -> float:
    """Book bytes that are ready now, and return when they will have arrived.

    Bytes cut through, so they have arrived when the slowest link is done. `least_s_per_byte` is the pace that
    one transfer cannot beat even on idle links.
    """
    size_bytes = float(size_bytes)  # Plain Python is much quicker when both operands are floats.
    arrived_s = now + size_bytes * least_s_per_byte
    for link, crossings in route:
        load = size_bytes * crossings
        end_s = (link.free_s if link.free_s > now else now) + load * link.s_per_byte
        link.booked_bytes += load
        link.free_s = end_s
        if end_s > arrived_s:
            arrived_s = end_s
    return arrived_s


def part_of(route: Route, share: float) -> Route:
    """Return the route as taken by that share of each byte."""
    return tuple((link, crossings * share) for link, crossings in route)
