"""Setting Django up for a command, on a database that is at this version's schema."""

import os

from twin.errors import InputError


def load_settings() -> None:
    import django

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
    django.setup()


def start_django(migrate: bool = False) -> None:
    """An embedded database is created and upgraded as needed; a shared one only when asked."""
    load_settings()
    from django.db import OperationalError, connection
    from filelock import FileLock

    from controlplane.home import home

    try:
        if connection.vendor == "sqlite":
            with FileLock(home() / "migrate.lock"):
                _reach_schema(migrate=True)
        else:
            _reach_schema(migrate)
    except OperationalError as error:
        raise InputError(f"cannot use the database: {error}") from None


def _reach_schema(migrate: bool) -> None:
    from django.core.management import call_command
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    if unknown := set(executor.loader.applied_migrations) - set(executor.loader.disk_migrations):
        raise InputError(f"the database is from a newer Twinpath (it has {'.'.join(min(unknown))}); upgrade")
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        if not migrate:
            raise InputError("the database is not at this version's schema; run `twinpath migrate`")
        call_command("migrate", verbosity=0, skip_checks=True)
