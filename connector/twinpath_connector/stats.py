"""What the connector counts, and the snapshot in which it reaches the engine's /metrics."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from pydantic import BaseModel

from twinpath_connector.errors import Failure, FailureKind

log = logging.getLogger("vllm.twinpath")
LOG_EACH_KIND_EVERY_S = 10
REPORT_MISMATCH_FOR_S = 10
REMEMBERED_READS = 4096


class LoadPath(StrEnum):
    """A block reaches the engine that uses it by one of these paths."""

    LOCAL = "local"
    DECODE = "decode"
    RETAINED = "retained"
    HANDOFF = "handoff"


class Totals(BaseModel):
    """Each total counts from the engine's start."""

    read_bytes: int = 0
    read_busy_seconds: float = 0
    written_bytes: int = 0
    evicted_bytes: int = 0
    retained_fed_bytes: int = 0
    loaded_bytes: dict[LoadPath, int] = dict.fromkeys(LoadPath, 0)
    load_seconds: dict[LoadPath, float] = dict.fromkeys(LoadPath, 0.0)
    failures: dict[FailureKind, int] = dict.fromkeys(FailureKind, 0)


class StatsSnapshot(BaseModel):
    totals: Totals
    read_queue_bytes: int
    buffer_bytes: dict[str, int]
    read_seconds: list[float]
    """Each read that has ended since the last snapshot took this long."""


class Stats:
    def __init__(self) -> None:
        self.totals = Totals()
        self.reads = 0
        self._recent_read_seconds = deque[float](maxlen=REMEMBERED_READS)
        self._logged_at = dict.fromkeys(FailureKind, -math.inf)
        self._mismatch: str | None = None
        self._mismatched_at = -math.inf
        self._watchers = set[asyncio.Event]()

    @property
    def recent_mismatch(self) -> str | None:
        """Return how a peer's setup has lately differed from this engine's. Any thread may call this."""
        return self._mismatch if time.monotonic() < self._mismatched_at + REPORT_MISMATCH_FOR_S else None

    @contextmanager
    def watching(self) -> Iterator[asyncio.Event]:
        """Yield an event that is set at each change."""
        changed = asyncio.Event()
        self._watchers.add(changed)
        try:
            yield changed
        finally:
            self._watchers.discard(changed)

    def changed(self) -> None:
        for watcher in self._watchers:
            watcher.set()

    def count_failure(self, failure: Failure) -> None:
        self.totals.failures[failure.kind] += 1
        self.changed()
        now = time.monotonic()
        if failure.kind is FailureKind.MISMATCH:
            self._mismatch = str(failure)
            self._mismatched_at = now
        if now >= self._logged_at[failure.kind] + LOG_EACH_KIND_EVERY_S:
            self._logged_at[failure.kind] = now
            log.warning("DualPath failure (%s): %s", failure.kind, failure)

    def count_load(self, path: LoadPath, size: int, seconds: float) -> None:
        if size:
            self.totals.loaded_bytes[path] += size
            self.totals.load_seconds[path] += seconds
            self.changed()

    def count_read(self, seconds: float) -> None:
        self.reads += 1
        self._recent_read_seconds.append(seconds)
        self.changed()

    def read_seconds_after(self, reads: int) -> list[float]:
        """Return the times of the reads that followed the first `reads`."""
        new = self.reads - reads
        return list(self._recent_read_seconds)[-new:] if new else []
