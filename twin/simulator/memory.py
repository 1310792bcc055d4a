"""HBM and DRAM buffers are space that requests take in turn. Retained KV gives way to them."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

Argument = TypeVar("Argument")


class _Waiter:
    def __init__(self, size_bytes: int, then: Callable[[Any], None], argument: Any) -> None:
        self.size_bytes = size_bytes
        self.then = then
        self.argument = argument


class Memory:
    __slots__ = (
        "capacity_bytes",
        "evict_for",
        "on_free",
        "pinned_bytes",
        "retained_bytes",
        "used_bytes",
        "waiting",
    )

    def __init__(self, capacity_bytes: float) -> None:
        self.capacity_bytes = int(capacity_bytes)
        self.used_bytes = 0
        self.retained_bytes = 0
        """This part of the used space holds retained KV, which no request needs yet."""
        self.pinned_bytes = 0
        """This part holds KV that was retained, and that a request on its way here has claimed."""
        self.on_free: Callable[[], None] | None = None
        """An engine whose next request does not fit sets this, to be told when space is freed."""
        self.waiting = deque[_Waiter]()
        self.evict_for: Callable[[int], None] = lambda size_bytes: None
        """Whoever retains KV here sets this. It evicts retained KV until that many more bytes fit."""

    @property
    def free_bytes(self) -> int:
        return self.capacity_bytes - self.used_bytes

    @property
    def unheld_bytes(self) -> int:
        """This much is free, or would be if all retained KV were evicted."""
        return self.capacity_bytes - self.used_bytes + self.retained_bytes

    @property
    def is_wanted(self) -> bool:
        """A request waits for room here."""
        return bool(self.waiting) or self.on_free is not None

    @property
    def held_share(self) -> float:
        """Requests hold this share of the space."""
        return (self.used_bytes - self.retained_bytes) / self.capacity_bytes

    def take(self, size_bytes: int, then: Callable[[Argument], None], argument: Argument) -> None:
        """Take space, and call `then(argument)` as soon as it is had, which may be at once."""
        if self.retained_bytes and self.used_bytes + size_bytes > self.capacity_bytes:
            self.evict_for(size_bytes)
        if self.waiting or self.used_bytes + size_bytes > self.capacity_bytes:
            self.waiting.append(_Waiter(size_bytes, then, argument))
        else:
            self.used_bytes += size_bytes
            then(argument)

    def free(self, size_bytes: int) -> None:
        self.used_bytes -= size_bytes
        while self.waiting and self.waiting[0].size_bytes <= self.free_bytes:
            waiter = self.waiting.popleft()
            self.used_bytes += waiter.size_bytes
            waiter.then(waiter.argument)
        if self.on_free:
            self.on_free()

    def retain(self, size_bytes: int) -> bool:
        """Take space for retained KV if no request wants it, and return whether it was taken."""
        if self.is_wanted or size_bytes > self.free_bytes:
            return False
        self.used_bytes += size_bytes
        self.retained_bytes += size_bytes
        return True

    def drop_retained(self, size_bytes: int) -> None:
        self.used_bytes -= size_bytes
        self.retained_bytes -= size_bytes

    def pin(self, size_bytes: int) -> None:
        """Give a request the space that its retained KV has just left, ahead of any that wait."""
        self.used_bytes += size_bytes
        self.pinned_bytes += size_bytes

    def unpin(self, size_bytes: int) -> None:
        self.pinned_bytes -= size_bytes
        self.free(size_bytes)
