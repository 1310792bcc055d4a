"""The ORM would take longer to build these statements, of many rows or megabytes, than they take to run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import psycopg
from django.db import connection
from django.db.models import Field, Model
from django.db.models.expressions import RawSQL


def listed(ids: Iterable[int]) -> RawSQL:
    """Return the right side of an `__in` lookup."""
    return RawSQL(",".join([f"{each:d}" for each in ids]) or "NULL", [])


def insert(model: type[Model], names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert rows that have the values of these fields."""
    fields = [_field(model, name) for name in names]
    target = f"{model._meta.db_table} ({', '.join(str(field.column) for field in fields)})"
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types([field.db_type(connection) for field in fields])
                for row in rows:
                    copy.write_row(row)
        else:
            cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(names))})", rows)


def update(model: type[Model], where: Mapping[str, Any], values: Mapping[str, Any]) -> int:
    """Set these fields of the rows whose fields equal `where`, and return how many rows there are."""
    settings = ", ".join(f"{_field(model, name).column} = %s" for name in values)
    condition = " AND ".join(f"{_field(model, name).column} = %s" for name in where)
    statement = f"UPDATE {model._meta.db_table} SET {settings} WHERE {condition}"
    with connection.cursor() as usual, connection.wrap_database_errors:
        # Django's cursor would quote the values into the statement, for PostgreSQL to parse them out again.
        cursor = psycopg.Cursor(connection.connection) if connection.vendor == "postgresql" else usual
        cursor.execute(statement, [*values.values(), *where.values()])
        return int(cursor.rowcount)


def _field(model: type[Model], name: str) -> "Field[Any, Any]":
    field = model._meta.get_field(name)
    assert isinstance(field, Field)
    return field


def update_numbers(model: type[Model], columns: Sequence[str], rows: Mapping[int, tuple[float, ...]]) -> None:
    """Set these columns of each row, which is keyed by its id, to finite numbers."""
    if not rows:
        return
    table = model._meta.db_table
    values = ",".join([repr((row_id, *numbers)) for row_id, numbers in rows.items()])
    settings = ", ".join(f"{name} = new.column{number}" for number, name in enumerate(columns, start=2))
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {table} SET {settings} FROM (VALUES {values}) AS new WHERE id = new.column1")
