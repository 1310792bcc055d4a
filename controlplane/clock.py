"""The clock is Celery beat. It also keeps the broker's queues short while no worker takes from them."""

import logging
import time
from typing import Any

from celery.beat import Scheduler

log = logging.getLogger(__name__)

QUEUES = ("ticks", "work")
MAX_MESSAGES = 2000
"""A task expires only when a worker receives it. The clock sends a queue this many in half an hour."""
CHECK_EVERY_S = 60


class PurgingScheduler(Scheduler):
    _check_at = 0.0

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
            channel = connection.default_channel
            for queue in QUEUES:
                if channel.queue_declare(queue).message_count > MAX_MESSAGES:
                    purged = channel.queue_purge(queue)
                    log.warning("no worker takes from the queue %s; dropped its %d messages", queue, purged)
