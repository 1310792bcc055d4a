"""Migrations are applied so that neither a kill nor a second `migrate` can leave one half done."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zlib import crc32

from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.state import ProjectState

_ADVISORY_LOCK_KEY = crc32(b"twinpath migrate")


class _AtomicExecutor(MigrationExecutor):
    """Django's own executor commits some migrations before its record of them, and would apply them twice."""

    def apply_migration(self, *arguments: Any, **options: Any) -> ProjectState:
        with transaction.atomic():
            return super().apply_migration(*arguments, **options)


def apply_pending() -> None:
    executor = _AtomicExecutor(connection)
    executor.loader.check_consistent_history(connection)
    executor.migrate(executor.loader.graph.leaf_nodes())


@contextmanager
def postgresql_schema_lock() -> Iterator[None]:
    """Wait until no other process migrates the database. A process that dies lets go of the lock."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [_ADVISORY_LOCK_KEY])
        yield
        cursor.execute("SELECT pg_advisory_unlock(%s)", [_ADVISORY_LOCK_KEY])
