"""Migrations are applied so that a kill at any moment leaves a database that can be migrated again."""

from typing import Any

from django.db import transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.state import ProjectState


class AtomicExecutor(MigrationExecutor):
    """Django's own executor commits some migrations before its record of them, and would apply them twice."""

    def apply_migration(self, *arguments: Any, **options: Any) -> ProjectState:
        with transaction.atomic():
            return super().apply_migration(*arguments, **options)
