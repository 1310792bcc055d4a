"""Simulated time: a heap of calls to make."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeVar

A = TypeVar("A")


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._calls: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._order = count()

    @property
    def idle(self) -> bool:
        return not self._calls

    def at(self, time: float, call: Callable[[A], None], argument: A) -> None:
        """Calls due at the same time are made in the order in which they were asked for."""
        heappush(self._calls, (time, next(self._order), call, argument))

    def run(self, until: float) -> None:
        calls = self._calls
        while calls and calls[0][0] <= until:
            self.now, _, call, argument = heappop(calls)
            call(argument)
        self.now = until
