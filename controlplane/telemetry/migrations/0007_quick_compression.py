"""PostgreSQL's default compression takes ten times as long as LZ4 over the state that every tick stores."""

from typing import Any

from django.db import migrations


def use_lz4(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor != "postgresql":
        return
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(
            "SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
        )
        has_lz4 = cursor.fetchone()
    if has_lz4:
        for table, column in ("present", "watch"), ("present", "status"), ("rollup", "tally"), ("frame", "nodes"):
            schema_editor.execute(f"ALTER TABLE telemetry_{table} ALTER COLUMN {column} SET COMPRESSION lz4")


class Migration(migrations.Migration):
    dependencies = [("telemetry", "0006_backlogs_and_gaps")]

    operations = [migrations.RunPython(use_lz4, migrations.RunPython.noop)]
