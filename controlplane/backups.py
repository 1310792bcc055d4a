"""A backup is in its database's own format: a SQLite file, or pg_dump's archive."""

import os
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from django.db import connection
from psycopg.conninfo import make_conninfo

from controlplane.home import only_control_plane, schema_lock
from controlplane.outages import sqlite
from controlplane.outages.causes import Outage, outage_of
from twin.errors import InputError
from twin.io.scratch import scratch_folder

NOT_EMPTY = "the database is not empty; restore into a new one, or a new TWINPATH_HOME"
_ARCHIVE_START = b"PGDMP"
_SQLITE_SUFFIXES = ("-wal", "-shm", "-journal", "")
"""A database is these files. A log that stayed behind would be replayed into the restored one."""


def save(file: Path) -> None:
    """Write a backup. The file appears whole or not at all, and only its owner can read it."""
    with _writing(file):
        if os.path.lexists(file) or not file.parent.is_dir():
            raise InputError(f"{file}: name a new file in a folder that exists")
    if connection.vendor == "sqlite":
        _save_sqlite(file)
        return
    # The archive passes through this process, so that a failure to write it is not taken for pg_dump's.
    with (
        _draft_of(file) as draft,
        draft.open("wb") as output,
        _postgres_tool("pg_dump", "--format=custom") as archive,
    ):
        shutil.copyfileobj(archive, output)


def load(file: Path) -> Path | None:
    """Restore a backup into the database, which must be empty, or else be a damaged SQLite file.

    A damaged file is kept under another name, which is returned.
    """
    if not os.access(file, os.R_OK):
        raise InputError(f"cannot read {file}; name a file that `twinpath backup` wrote")
    if connection.vendor == "sqlite":
        return _load_sqlite(file)
    if connection.introspection.table_names():
        raise InputError(NOT_EMPTY)
    if file.is_file() and not _is_an_archive(file):
        raise InputError(f"{file} is not a backup of PostgreSQL; one of SQLite restores only into SQLite")
    with _postgres_tool("pg_restore", "--single-transaction", "--no-owner", "--no-acl", str(file.resolve())):
        return None


def _is_an_archive(file: Path) -> bool:
    with file.open("rb") as backup:
        return backup.read(len(_ARCHIVE_START)) == _ARCHIVE_START


@contextmanager
def _draft_of(file: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes the file if the block ends well."""
    with _writing(file), scratch_folder(file.parent, ".twinpath-backup-") as folder:
        draft = folder / "draft"
        draft.touch(mode=0o600)
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        if os.path.lexists(file):
            raise InputError(f"{file} has been made by another process meanwhile; name a new file")
        draft.rename(file)


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    """Put any error in the block down to this file."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        if outage_of(error) in (Outage.DISK_FULL, Outage.DATABASE_FULL):
            raise InputError(f"cannot write {file}: its disk is full; make room, or use another") from None
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"cannot write {file}: {cause}; use a folder that can be written") from None


def _save_sqlite(file: Path) -> None:
    database = sqlite.database_file()
    if not database.exists():
        raise InputError(f"there is no database in {database.parent}; set TWINPATH_HOME or DATABASE_URL")
    with _reading(database) as original:
        sqlite.require_sound(original)
        with _draft_of(file) as draft:
            _copy(original, draft)


def _load_sqlite(file: Path) -> Path | None:
    database = sqlite.database_file()
    kept = None
    with schema_lock():
        is_damaged = _require_empty_or_damaged(database)
        with (
            only_control_plane("restoring a backup"),
            _reading_backup(file) as backup,
            _draft_of(database) as draft,
        ):
            _copy(backup, draft)
            if is_damaged:
                kept = _set_aside(database)
            for suffix in _SQLITE_SUFFIXES:
                Path(f"{database}{suffix}").unlink(missing_ok=True)
    return kept


def _require_empty_or_damaged(database: Path) -> bool:
    """Return whether the database is damaged."""
    if not database.exists():
        return False
    try:
        with _reading(database) as present:
            sqlite.require_sound(present, with_indexes=True)
            has_tables = present.execute("SELECT 1 FROM sqlite_master").fetchone()
    except sqlite3.DatabaseError as error:
        if outage_of(error) is Outage.DAMAGED:
            return True
        raise
    if has_tables:
        raise InputError(NOT_EMPTY)
    return False


def _set_aside(database: Path) -> Path:
    kept = Path(f"{database}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    for suffix in _SQLITE_SUFFIXES:
        part = Path(f"{database}{suffix}")
        if part.exists():
            part.rename(f"{kept}{suffix}")
    return kept


@contextmanager
def _reading(file: Path) -> Iterator[sqlite3.Connection]:
    sqlite.require_a_page(file)
    file = file.resolve()
    # A reader must make a log beside the file, unless it knows that nothing writes. Any writer has made one.
    has_no_room_for_a_log = sqlite.is_read_only(file) or sqlite.is_full(file.parent)
    is_still = has_no_room_for_a_log and not sqlite.has_a_log(file)
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro&immutable={is_still:d}", uri=True)) as database:
        yield database


@contextmanager
def _reading_backup(file: Path) -> Iterator[sqlite3.Connection]:
    try:
        with _reading(file) as backup:
            backup.execute("SELECT 1 FROM clusters_cluster")  # This fails unless the database is ours.
            sqlite.require_sound(backup)
            yield backup
    except sqlite3.Error as error:
        raise InputError(
            f"{file} is not a Twinpath database in SQLite, or is damaged ({error}); name another backup"
        ) from None


def _copy(original: sqlite3.Connection, target: Path) -> None:
    with closing(sqlite3.connect(target)) as copy:
        original.backup(copy)
        # The copy is then one file, with no log beside it.
        copy.execute("PRAGMA journal_mode=DELETE")


@contextmanager
def _postgres_tool(program: str, *arguments: str) -> Iterator[IO[bytes]]:
    """Run one of PostgreSQL's programs on the database, and yield its standard output."""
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
        tool = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except FileNotFoundError:
        raise InputError(f"{program} is missing; install PostgreSQL's client, as new as the server") from None
    with tool:
        assert tool.stdout
        try:
            yield tool.stdout
            _, complaint = tool.communicate()
        finally:
            tool.kill()
    if tool.returncode:
        raise InputError(complaint.decode(errors="replace").strip() or f"{program} was killed")
