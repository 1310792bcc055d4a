"""A backup is in its database's own format: a SQLite file, or pg_dump's archive."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from django.db import connection
from psycopg.conninfo import make_conninfo

from twin.errors import InputError


def save(file: Path) -> None:
    """Write a backup. The file appears whole or not at all, and only its owner can read it."""
    if file.exists() or not file.parent.is_dir():
        raise InputError(f"{file}: name a new file in a folder that exists")
    with TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "backup")
        if connection.vendor == "sqlite":
            _copy_sqlite(_sqlite_file(), draft)
        else:
            _run_postgres_tool("pg_dump", "--format=custom", f"--file={draft}")
        draft.chmod(0o600)
        draft.rename(file)


def load(file: Path) -> None:
    """Restore a backup into the database, which must be empty."""
    if connection.introspection.table_names():
        raise InputError("the database is not empty; restore into a new one, or a new TWINPATH_HOME")
    if connection.vendor == "sqlite":
        connection.close()
        _copy_sqlite(file, _sqlite_file())
    else:
        _run_postgres_tool(
            "pg_restore", "--single-transaction", "--no-owner", "--no-acl", str(file.resolve())
        )


def _sqlite_file() -> Path:
    return Path(connection.settings_dict["NAME"])


def _copy_sqlite(source: Path, target: Path) -> None:
    read_only_uri = f"{source.resolve().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(read_only_uri, uri=True)) as original:
            original.execute("SELECT 1 FROM clusters_cluster")  # This fails unless the database is ours.
            with closing(sqlite3.connect(target)) as copy:
                original.backup(copy)
                # The copy is then one file, with no log beside it.
                copy.execute("PRAGMA journal_mode=DELETE")
    except sqlite3.Error as error:
        raise InputError(f"{source} is not a Twinpath database in SQLite: {error}") from None


def _run_postgres_tool(program: str, *arguments: str) -> None:
    # Django's parameters also hold Python objects, such as its cursor class, which libpq does not know.
    parameters = {
        key: value
        for key, value in connection.get_connection_params().items()
        if isinstance(value, str | int)
    }
    environment = dict(os.environ)
    if "password" in parameters:
        # Other users can list a process's arguments, but not its environment.
        environment["PGPASSWORD"] = str(parameters.pop("password"))

    command = [program, f"--dbname={make_conninfo('', **parameters)}", *arguments]
    try:
        subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError(f"{program} is missing; install PostgreSQL's client, as new as the server") from None
    except subprocess.CalledProcessError as error:
        raise InputError(error.stderr.strip()) from None
