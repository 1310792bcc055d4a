"""These statements touch a row for every sample. The ORM would take longer to build them than they run."""

from collections.abc import Iterable, Sequence

from django.db import connection
from django.db.models import Model
from django.db.models.expressions import RawSQL


def listed(ids: Iterable[int]) -> RawSQL:
    """Return the right side of an `__in` lookup."""
    return RawSQL(",".join([f"{each:d}" for each in ids]) or "NULL", [])


def insert(model: type[Model], columns: Sequence[str], rows: Sequence[tuple[object, ...]]) -> None:
    target = f"{model._meta.db_table} ({', '.join(columns)})"
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(columns))})", rows)


def update_numbers(model: type[Model], columns: Sequence[str], rows: dict[int, tuple[float, ...]]) -> None:
    """Set these columns of each row, which is keyed by its id, to finite numbers."""
    if not rows:
        return
    table = model._meta.db_table
    values = ",".join([repr((row_id, *numbers)) for row_id, numbers in rows.items()])
    settings = ", ".join(f"{name} = new.column{number}" for number, name in enumerate(columns, start=2))
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {table} SET {settings} FROM (VALUES {values}) AS new WHERE id = new.column1")
