"""Runs a collector on a thread, so that one that fails or hangs hides no other."""

import time
from collections.abc import Callable, Iterable
from threading import Thread
from typing import Any, Generic, TypeVar

from twin.specs.sample import CollectorHealth

T = TypeVar("T")
LIMIT_S = 3.0


class Absent(Exception):
    """There is nothing here to read, which is no fault."""


class Timed(Generic[T]):
    """Its last value stands while a reading is under way, but no longer than the limit."""

    def __init__(self, read: Callable[[], T]) -> None:
        self.value: T | None = None
        self.health = CollectorHealth(state="absent", detail="not read yet")
        self._read, self._started = read, 0.0
        self._thread = Thread()

    def start(self) -> None:
        if not self._thread.is_alive():  # a hung read is never joined by a second
            self._thread, self._started = Thread(target=self._run, daemon=True), time.monotonic()
            self._thread.start()

    def wait(self, until: float) -> None:
        self._thread.join(max(0, until - time.monotonic()))
        if self._thread.is_alive() and time.monotonic() >= self._started + LIMIT_S:
            self.value, self.health = (
                None,
                CollectorHealth(state="failed", detail=f"no answer within {LIMIT_S:g} s"),
            )

    def _run(self) -> None:
        try:
            self.value, self.health = self._read(), CollectorHealth(state="ok")
        except Exception as error:
            detail = " ".join(str(error).replace("\0", "").split())[:300]
            state = "absent" if isinstance(error, Absent) else "failed"
            self.value, self.health = None, CollectorHealth.model_validate({"state": state, "detail": detail})


def read_together(collectors: Iterable[Timed[Any]], patience_s: float) -> None:
    collectors = list(collectors)
    for collector in collectors:
        collector.start()
    until = time.monotonic() + patience_s
    for collector in collectors:
        collector.wait(until)
