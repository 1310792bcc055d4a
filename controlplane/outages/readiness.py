"""This module finds out, within a few seconds, whether the database takes reads and writes."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

from django.db import Error as DatabaseError
from django.db import connection

from controlplane.outages.causes import Outage, outage_of, outage_of_sqlite_file
from controlplane.outages.sqlite import MIN_FREE_BYTES

log = logging.getLogger(__name__)

ANSWER_WITHIN_S = 3
"""The Helm chart's probes wait 5 s."""

_READ = "SELECT 1 FROM clusters_cluster LIMIT 1"
_WRITE_NOTHING = "UPDATE clusters_cluster SET name = name WHERE false"
# A client cannot ask how much room PostgreSQL has, and a small write may fit into a page that exists. These
# rows do not fit into the session's memory, so they go to a temporary file on the database's disk.
_TAKE_SOME_ROOM = f"""
    SET LOCAL work_mem = '64kB';
    SELECT count(*) FROM unnest(array_fill(repeat('x', 1024), ARRAY[{MIN_FREE_BYTES // 1024}]))
"""


def present_outage() -> Outage | None:
    """Return None if all is well. SQLite has no server that could freeze, so it is checked in this thread."""
    if connection.vendor == "sqlite":
        return _outage_in(_READ) or outage_of_sqlite_file()
    return _postgres_check.result()


def _outage_in(*statements: str) -> Outage | None:
    try:
        with connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
    except DatabaseError as error:
        log.error("the database is not ready", exc_info=error)
        return outage_of(error) or Outage.NO_ANSWER
    return None


class _SharedCheck:
    """One check runs at a time, on a thread of its own, and all who ask meanwhile get its result."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="readiness")
        self._lock = Lock()
        self._check: Future[Outage | None] | None = None
        self._due_at = 0.0
        self._was_full = False

    def result(self) -> Outage | None:
        with self._lock:
            if self._check is None or self._check.done():
                self._check = self._thread.submit(self._run)
                self._due_at = time.monotonic() + ANSWER_WITHIN_S
            check = self._check
            wait_s = self._due_at - time.monotonic()
        try:
            outage = check.result(timeout=wait_s)
        except TimeoutError:
            outage = Outage.NO_ANSWER
        if outage is not Outage.NO_ANSWER:
            self._was_full = outage is Outage.DATABASE_FULL
        elif self._was_full:  # PostgreSQL stops once its write-ahead log cannot grow.
            return Outage.DOWN_SINCE_FULL
        return outage

    @staticmethod
    def _run() -> Outage | None:
        try:
            return _outage_in(_WRITE_NOTHING, _TAKE_SOME_ROOM)
        finally:
            connection.close()


_postgres_check = _SharedCheck()
