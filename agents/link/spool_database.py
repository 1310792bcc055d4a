"""Opens a spool's SQLite database, and tells a damaged file from a disk that fails and from a wrong path."""

import sqlite3
import zlib
from contextlib import ExitStack
from pathlib import Path

import orjson

from agents.disk import DISK_ERRNOS
from twin.errors import InputError

FORMAT = 1
PAGE_BYTES = 4096
_DISK_CODES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_BUSY,
)
_PRIMARY_CODE_MASK = 0xFF
_SQLITE_MAGIC = b"SQLite format 3\0"
_SNIFFED_BYTES = 16 * PAGE_BYTES
_SET_UP = f"""
    PRAGMA page_size = {PAGE_BYTES};
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = OFF;
    PRAGMA secure_delete = ON; -- Otherwise a salvage would also find samples that were sent long ago.
    PRAGMA journal_size_limit = {2**20};
    PRAGMA user_version = {FORMAT};
    CREATE TABLE IF NOT EXISTS samples (id INTEGER PRIMARY KEY AUTOINCREMENT, json BLOB);
"""


class Damage(Exception):
    """The file holds something wrong, although SQLite raised no error."""


FILE_ERRORS = (Damage, sqlite3.Error, OSError, UnicodeDecodeError, MemoryError)
"""The last two come of a message that quotes a damaged schema, and of a row with a damaged size."""


def open_in_memory() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.executescript(_SET_UP)
    return db


def open_file(path: Path) -> sqlite3.Connection:
    """Lock and check the file. Raise an InputError if it is not this agent's, or else one of FILE_ERRORS."""
    _require_usable_path(path)
    with ExitStack() as on_failure:
        db = sqlite3.connect(path, isolation_level=None, timeout=0)
        on_failure.callback(db.close)
        try:
            _require_sound_spool(db, path)
            db.executescript(_SET_UP)
        except sqlite3.Error as error:
            if code_of(error) == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"cannot use the spool {path}: {error}; each agent needs a --spool of its own"
                ) from None
            if code_of(error) == sqlite3.SQLITE_NOTADB and _is_text(path):
                raise _not_a_spool(path) from None
            raise
        on_failure.pop_all()
    return db


def json_of(packed: bytes) -> bytes:
    """Return a row's sample as JSON. The control plane would refuse a whole batch over one that is not."""
    try:
        text = zlib.decompress(packed)
        is_object = isinstance(orjson.loads(text), dict)
    except (zlib.error, TypeError, orjson.JSONDecodeError):
        is_object = False
    if not is_object:
        raise Damage("a sample cannot be read")
    return text


def code_of(error: Exception) -> int:
    """Return SQLite's primary result code, or 0 for an error that is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK


def is_damage(error: Exception) -> bool:
    """Say whether the fault lies in the file, so that a new file may work."""
    if isinstance(error, OSError | InputError):
        return False
    is_bad_sector = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_READ
    return is_bad_sector or code_of(error) not in _DISK_CODES


def _require_usable_path(path: Path) -> None:
    """SQLite does not say why it cannot open a file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise _not_a_spool(path)
        path.open("ab").close()
    except OSError as error:
        if error.errno in DISK_ERRNOS:
            raise
        raise InputError(f"cannot use the spool {path}: {error.strerror}; give another --spool") from None


def _require_sound_spool(db: sqlite3.Connection, path: Path) -> None:
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise Damage(verdict.splitlines()[-1])
    (file_format,) = db.execute("PRAGMA user_version").fetchone()
    if file_format > FORMAT:
        raise InputError(
            f"the spool {path} has format {file_format}, from a newer agent; upgrade, or move it"
        )
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if tables and "samples" not in tables:
        raise _not_a_spool(path)


def _is_text(path: Path) -> bool:
    """Say whether the file is a user's text. UTF-8 never has the byte 0xFF, which erased flash reads as."""
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    return not (b"\0" in start or b"\xff" in start or _SQLITE_MAGIC.startswith(start))


def _not_a_spool(path: Path) -> InputError:
    return InputError(f"{path} is not a spool, so it is left as it is; give another --spool")
