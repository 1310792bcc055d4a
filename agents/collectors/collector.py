"""Runs each collector on its own thread, so that one that fails or hangs hides no other."""

import time
from collections.abc import Callable, Iterable
from threading import Thread
from typing import Any, Generic, TypeVar

from twin.io.terminal import printable
from twin.schema import MAX_DETAIL_CHARACTERS
from twin.specs.sample import CollectorHealth

T = TypeVar("T")
TIMEOUT_S = 3.0


class Absent(Exception):
    """There is nothing here to read, which is no fault."""


class Collector(Generic[T]):
    """The last value stands while a new read is under way, but for no longer than the timeout."""

    def __init__(self, read: Callable[[], T]) -> None:
        self.value: T | None = None
        self.health = CollectorHealth(state="absent", detail="not read yet")
        self._read = read
        self._started_at = 0.0
        self._thread = Thread()

    def start(self) -> None:
        """Start a read, unless the last one still runs. Otherwise hung reads would pile up."""
        if self._thread.is_alive():
            return
        self._started_at = time.monotonic()
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def wait(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))
        if self._thread.is_alive() and time.monotonic() >= self._started_at + TIMEOUT_S:
            self.value = None
            self.health = CollectorHealth(state="failed", detail=f"no answer within {TIMEOUT_S:g} s")

    def _run(self) -> None:
        try:
            self.value = self._read()
        except Exception as error:
            self.value = None
            self.health = _health_after(error)
        else:
            self.health = CollectorHealth(state="ok")


def read_together(collectors: Iterable[Collector[Any]], wait_s: float) -> None:
    """Start every collector, and wait until all have ended or `wait_s` has passed."""
    collectors = list(collectors)
    for collector in collectors:
        collector.start()
    deadline = time.monotonic() + wait_s
    for collector in collectors:
        collector.wait(deadline)


def _health_after(error: Exception) -> CollectorHealth:
    one_line = printable(" ".join(str(error).split()))
    return CollectorHealth(
        state="absent" if isinstance(error, Absent) else "failed", detail=one_line[:MAX_DETAIL_CHARACTERS]
    )
