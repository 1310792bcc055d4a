"""This module sets Django up for a command, and checks that the database has this version's schema."""

import atexit
import os

from twin.errors import InputError


def load_settings() -> None:
    """Set Django up without touching the database."""
    import django

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
    django.setup()


def start_django(migrate: bool = False) -> None:
    """Set Django up. SQLite is created and upgraded as needed, but PostgreSQL only with `migrate`.

    With `migrate`, the whole of a SQLite file is also read for damage.
    """
    load_settings()
    from django.db import connection

    from controlplane import migrating

    if connection.vendor == "sqlite":
        _prepare_sqlite(check_every_page=migrate)
    elif _has_pending_migrations():
        if not migrate:
            raise InputError("the database is not at this version's schema; run `twinpath migrate`")
        with migrating.postgresql_schema_lock():
            migrating.apply_pending()


def _prepare_sqlite(check_every_page: bool) -> None:
    from django.db import connection, connections, transaction

    from controlplane import migrating
    from controlplane.home import schema_lock
    from controlplane.outages import sqlite

    # The last connection to close moves SQLite's log into the file, which is then the whole database.
    atexit.register(connections.close_all)
    with schema_lock():
        sqlite.open_or_create()
        if check_every_page:
            sqlite.require_sound(connection.connection)
        if _has_pending_migrations():
            # SQLite's foreign keys cannot be turned off once the transaction has begun.
            with connection.constraint_checks_disabled(), transaction.atomic():
                migrating.apply_pending()


def _has_pending_migrations() -> bool:
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    loader = executor.loader
    unknown = set(loader.applied_migrations) - set(loader.disk_migrations)
    if unknown:
        app, migration = min(unknown)
        raise InputError(
            f"the database is from a newer Twinpath (it has {app}.{migration}); upgrade Twinpath"
        )
    return bool(executor.migration_plan(loader.graph.leaf_nodes()))
