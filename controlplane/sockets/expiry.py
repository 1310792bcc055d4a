"""A process that stores samples also sees to it that they are deleted, since no worker may be running."""

import logging
import time
from threading import Thread

from django.db import connection

from controlplane.telemetry import overdue
from controlplane.telemetry import services as telemetry

log = logging.getLogger(__name__)

CHECK_EVERY_S = 60


class ExpiryWatch:
    def __init__(self) -> None:
        self._thread: Thread | None = None
        self._check_at = time.monotonic() + CHECK_EVERY_S

    def check(self) -> Thread | None:
        """Start a check in a thread of its own, if one is due, and return that thread."""
        if time.monotonic() < self._check_at or (self._thread and self._thread.is_alive()):
            return None
        self._check_at = time.monotonic() + CHECK_EVERY_S
        self._thread = Thread(target=_expire_unless_workers_do, name="expiry", daemon=True)
        self._thread.start()
        return self._thread


def _expire_unless_workers_do() -> None:
    try:
        if overdue.expiry_has_stopped(time.time()):
            telemetry.expire(time.time())
    except Exception:
        log.exception("old samples cannot be deleted")
    finally:
        connection.close()
