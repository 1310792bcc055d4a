"""The clock is Celery beat. It also keeps the broker's queues short while no worker takes from them."""

import logging
import time
from math import floor
from typing import Any

from celery.beat import ScheduleEntry, Scheduler

log = logging.getLogger(__name__)

TICK_AT_S = 0.75
"""A tick starts this long after each whole second.

A sample counts for the nearest whole second, so a second is complete once the samples that were taken up to
half a second after it are stored. Web processes store those just before this time.
"""
QUEUES = ("ticks", "work")
MAX_MESSAGES = 2000
"""A task expires only when a worker receives it. The clock sends a queue this many in half an hour."""
CHECK_EVERY_S = 60


class Clock(Scheduler):
    _check_at = 0.0
    _last_tick_second = 0

    def adjust(self, n: Any, drift: float = 0) -> Any:
        return n  # Celery's own wakes 10 ms early for each task, and spins until that is due.

    def is_due(self, entry: ScheduleEntry) -> Any:
        """Return whether the task is due, and the time until it next is. Ticks keep to the wall clock."""
        if entry.name != "tick":
            return entry.is_due()
        now = time.time()
        second = floor(now - TICK_AT_S)
        is_due = second != self._last_tick_second
        self._last_tick_second = second
        return is_due, second + 1 + TICK_AT_S - now

    def apply_entry(self, *arguments: Any, **options: Any) -> None:
        if time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + CHECK_EVERY_S
            try:
                self.purge_long_queues()
            except Exception:
                log.exception("the broker's queues cannot be checked")
        super().apply_entry(*arguments, **options)

    def purge_long_queues(self) -> None:
        """Empty each queue that is too long. A message only wakes a worker, and the next one does as well."""
        with self.app.connection_for_write() as connection:
            channel: Any = connection.default_channel
            for queue in QUEUES:
                if channel.queue_declare(queue).message_count > MAX_MESSAGES:
                    purged = channel.queue_purge(queue)
                    log.warning("no worker takes from the queue %s; dropped its %d messages", queue, purged)
