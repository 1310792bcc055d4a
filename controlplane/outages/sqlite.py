"""This module checks a SQLite database's file for what SQLite would not report by itself."""

import os
import sqlite3
from pathlib import Path

from django.db import connection

MIN_FREE_BYTES = 2**20
"""A disk with less room than this counts as full, since one batch of samples may need as much."""
_SMALLEST_PAGE_BYTES = 512


class DamagedFile(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


def database_file() -> Path:
    return Path(connection.settings_dict["NAME"])


def open_or_create() -> None:
    """Connect Django to the database."""
    file = database_file()
    require_a_page(file)
    try:
        connection.ensure_connection()
    finally:
        if _lacks_a_page(file):  # There was no room to create it. The next command must not call it damaged.
            file.unlink()


def require_a_page(file: Path) -> None:
    """Refuse a file that has been emptied, which SQLite would take for a new database."""
    if _lacks_a_page(file):
        raise DamagedFile("the file has been cut short")


def require_sound(database: sqlite3.Connection, with_indexes: bool = False) -> None:
    """Read every page. Comparing each index with its table too takes several times as long."""
    check = "integrity_check" if with_indexes else "quick_check"
    [verdict] = database.execute(f"PRAGMA {check}(1)").fetchone()
    if verdict != "ok":
        raise DamagedFile(verdict.splitlines()[-1])


def is_read_only(file: Path) -> bool:
    """Tell whether SQLite cannot write the file, or the log that it keeps beside the file."""
    return not all(os.access(path, os.W_OK) for path in (file, file.parent) if path.exists())


def has_a_log(file: Path) -> bool:
    """Tell whether a process has the database open, or has left changes that are not yet in the file."""
    parts = (Path(f"{file}{suffix}") for suffix in ("-wal", "-shm"))
    return any(part.exists() and part.stat().st_size >= _SMALLEST_PAGE_BYTES for part in parts)


def is_full(folder: Path) -> bool:
    """Tell whether the folder's disk has run out of bytes or of files."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    free_bytes = disk.f_bavail * disk.f_frsize
    has_no_inode = disk.f_files > 0 and disk.f_favail == 0
    return has_no_inode or free_bytes < MIN_FREE_BYTES


def _lacks_a_page(file: Path) -> bool:
    return file.is_file() and file.stat().st_size < _SMALLEST_PAGE_BYTES
