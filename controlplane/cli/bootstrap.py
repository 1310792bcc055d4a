"""This module sets Django up for a command, and checks that the database has this version's schema."""

import os

from twin.errors import InputError


def load_settings() -> None:
    """Set Django up without touching the database."""
    import django

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
    django.setup()


def start_django(migrate: bool = False) -> None:
    """Set Django up. SQLite is created and upgraded as needed, but PostgreSQL only with `migrate`."""
    load_settings()
    from django.db import OperationalError, connection
    from filelock import FileLock

    from controlplane.home import home

    try:
        if connection.vendor == "sqlite":
            with FileLock(home() / "migrate.lock"):
                _require_current_schema(may_migrate=True)
        else:
            _require_current_schema(may_migrate=migrate)
    except OperationalError as error:
        raise InputError(f"cannot use the database: {error}") from None


def _require_current_schema(may_migrate: bool) -> None:
    from django.core.management import call_command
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

    pending = executor.migration_plan(loader.graph.leaf_nodes())
    if not pending:
        return
    if not may_migrate:
        raise InputError("the database is not at this version's schema; run `twinpath migrate`")
    call_command("migrate", verbosity=0, skip_checks=True)
