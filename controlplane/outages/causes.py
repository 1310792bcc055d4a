"""This module finds the outage behind an exception."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from enum import Enum

import psycopg
from django import db
from psycopg import errors as postgres
from psycopg_pool import PoolTimeout

from controlplane.outages import sqlite
from controlplane.outages.postgresql import WatchedConnection

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_REFUSED_FOR_ROOM = (os.strerror(errno.ENOSPC), "could not write init file")
"""A refused connection has no SQLSTATE. PostgreSQL 15 gives the second text with no cause after it."""
_PRIMARY_CODE_MASK = 0xFF
"""SQLite's extended result codes have the primary code in their lowest byte."""


class Outage(Enum):
    """A value is shown to anyone, so it names no host or path. It fits a WebSocket's 123 bytes of reason."""

    NO_ANSWER = "the database does not answer; try again"
    DATABASE_FULL = "the database's disk is full; make room on it, and try again"
    DOWN_SINCE_FULL = "the database has stopped answering since its disk was full; make room, and start it"
    DISK_FULL = "the control plane's disk is full; make room on it, and try again"
    READ_ONLY = "the database is read-only; let Twinpath write to it, and try again"
    LOCKED = "another process has locked the database; try again"
    DAMAGED = "the database is damaged; stop Twinpath, and restore a backup with `twinpath restore FILE`"

    @property
    def sentence(self) -> str:
        return f"{self.value[0].upper()}{self.value[1:]}."


def outage_of(error: BaseException) -> Outage | None:
    """Return the outage that the exception, or one that led to it, reports. A bug gives None."""
    outages = [outage for each in _chain(error) if (outage := _own_outage(each))]
    # A full disk may also end the connection, and is then the better explanation.
    return next((each for each in outages if each is not Outage.NO_ANSWER), outages[0] if outages else None)


def explain(error: db.Error) -> str:
    """Return what to tell a client about a query that has failed."""
    return (outage_of(error) or Outage.NO_ANSWER).value


def detail_of(error: BaseException) -> str:
    """Return the first cause in its own words, for a log or a terminal. It may name a host or a path."""
    *_, first_cause = (each for each in _chain(error) if _own_outage(each))
    first_line, _, _ = str(first_cause).partition("\n")
    return first_line


def message_for_terminal(error: BaseException) -> str | None:
    """Return what a command says about an outage, or None if the exception reports none."""
    outage = outage_of(error)
    if outage is None:
        return None
    detail = detail_of(error)
    if outage is Outage.DISK_FULL:  # The file may be any that the user has named.
        return f"a disk is full; make room on it, and try again ({detail})"
    if db.connection.vendor == "sqlite":
        return f"{outage.value} ({sqlite.database_file()}: {detail})"
    if outage is Outage.NO_ANSWER:
        return f"the database does not answer; check PostgreSQL and DATABASE_URL ({detail})"
    return f"{outage.value} ({detail})"


def outage_of_sqlite_file() -> Outage | None:
    """Return what the file system says against writing to the SQLite database."""
    file = sqlite.database_file()
    if sqlite.is_read_only(file):
        return Outage.READ_ONLY
    if sqlite.is_full(file.parent):
        return Outage.DATABASE_FULL
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the exception, and then each that led to it."""
    while error is not None:
        yield error
        if isinstance(error, PoolTimeout):  # The pool does not say why it has no connection.
            error = WatchedConnection.last_refusal
        elif error.__suppress_context__:
            error = error.__cause__
        else:
            error = error.__context__


def _own_outage(error: BaseException) -> Outage | None:
    if isinstance(error, sqlite3.Error):
        return _sqlite_outage(error)
    if isinstance(error, psycopg.Error):
        return _postgres_outage(error)
    if isinstance(error, db.OperationalError | db.InterfaceError):
        return Outage.NO_ANSWER
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return Outage.DISK_FULL
    return None


def _sqlite_outage(error: sqlite3.Error) -> Outage | None:
    match getattr(error, "sqlite_errorcode", sqlite3.SQLITE_OK) & _PRIMARY_CODE_MASK:
        case sqlite3.SQLITE_FULL:
            return Outage.DATABASE_FULL
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return Outage.DAMAGED
        case sqlite3.SQLITE_BUSY:
            return Outage.LOCKED
        case sqlite3.SQLITE_READONLY:
            return Outage.READ_ONLY
        case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CANTOPEN:
            # SQLite says no more than this when it cannot make the files that it keeps beside the database.
            return outage_of_sqlite_file() or Outage.NO_ANSWER
    return None


def _postgres_outage(error: psycopg.Error) -> Outage | None:
    is_refused_for_room = error.sqlstate is None and any(words in str(error) for words in _REFUSED_FOR_ROOM)
    if isinstance(error, postgres.DiskFull) or is_refused_for_room:
        return Outage.DATABASE_FULL
    if isinstance(error, postgres.ReadOnlySqlTransaction | postgres.InsufficientPrivilege):
        return Outage.READ_ONLY
    if isinstance(error, postgres.DataCorrupted | postgres.IndexCorrupted):
        return Outage.DAMAGED
    if isinstance(error, psycopg.OperationalError | postgres.IdleInTransactionSessionTimeout):
        return Outage.NO_ANSWER
    return None
