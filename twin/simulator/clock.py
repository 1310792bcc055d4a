"""Simulated time is a heap of calls to make."""

import heapq
from collections.abc import Callable
from typing import Any, Final, TypeVar

Argument = TypeVar("Argument")

# Compiled code looks an imported function up by its name at every call, but not a constant.
heappush: Final = heapq.heappush
heappop: Final = heapq.heappop


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._calls: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._scheduled = 0

    @property
    def idle(self) -> bool:
        return not self._calls

    def at(self, time_s: float, call: Callable[[Argument], None], argument: Argument) -> None:
        """Schedule a call. Calls that are due at the same time are made in the order of their scheduling."""
        self._scheduled += 1
        heappush(self._calls, (time_s, self._scheduled, call, argument))

    def run(self, until: float) -> None:
        calls = self._calls
        while calls and calls[0][0] <= until:
            self.now, _, call, argument = heappop(calls)
            call(argument)
        self.now = until
