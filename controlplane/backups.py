"""Backups in each database's own format: a SQLite file, or pg_dump's archive."""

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
    """The file appears whole or not at all, readable by its owner alone."""
    if file.exists() or not file.parent.is_dir():
        raise InputError(f"{file}: name a new file in a folder that exists")
    with TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "backup")
        if connection.vendor == "sqlite":
            _copy_sqlite(Path(connection.settings_dict["NAME"]), draft)
        else:
            _run("pg_dump", "--format=custom", f"--file={draft}")
        draft.chmod(0o600)
        draft.rename(file)


def load(file: Path) -> None:
    if connection.introspection.table_names():
        raise InputError("the database is not empty; restore into a new one, or a new TWINPATH_HOME")
    if connection.vendor == "sqlite":
        connection.close()
        _copy_sqlite(file, Path(connection.settings_dict["NAME"]))
    else:
        _run("pg_restore", "--single-transaction", "--no-owner", "--no-acl", str(file.resolve()))


def _copy_sqlite(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as old:
            old.execute("SELECT 1 FROM clusters_cluster")
            with closing(sqlite3.connect(target)) as new:
                old.backup(new)
                new.execute("PRAGMA journal_mode=DELETE")  # one file, with no log beside it
    except sqlite3.Error as error:
        raise InputError(f"{source} is not a Twinpath database in SQLite: {error}") from None


def _run(program: str, *arguments: str) -> None:
    """The password goes by the environment, which other users cannot list."""
    given = connection.get_connection_params()
    where = make_conninfo(
        "",
        **{key: value for key, value in given.items() if isinstance(value, str | int) and key != "password"},
    )
    environment = os.environ | ({"PGPASSWORD": given["password"]} if "password" in given else {})
    try:
        subprocess.run(
            [program, f"--dbname={where}", *arguments],
            env=environment,
            check=True,
            capture_output=True,
            text=True,
        )
    except FileNotFoundError:
        raise InputError(f"{program} is missing; install PostgreSQL's client, as new as the server") from None
    except subprocess.CalledProcessError as error:
        raise InputError(error.stderr.strip()) from None
