"""The samples that the control plane has not yet acknowledged."""

import sqlite3
import zlib
from pathlib import Path
from typing import NamedTuple

from twin.errors import InputError
from twin.specs.messages import MAX_BATCH, MAX_MESSAGE_BYTES
from twin.specs.sample import Sample

FORMAT = 1
DEFAULT_MAX_BYTES = 64 * 2**20
MAX_BATCH_BYTES = MAX_MESSAGE_BYTES // 8
_PAGE_BYTES = 4096
_MIN_PAGES = 8


class SpoolBatch(NamedTuple):
    last_id: int
    """Give this id to `Spool.discard` once the batch is stored."""
    samples_json: list[bytes]


class Spool:
    """The spool is a bounded queue that outlives the process. When it is full, it drops the oldest."""

    def __init__(self, path: Path | None, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        """Open the spool at `path`, or keep one in memory if that is None."""
        self.dropped = 0
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path or ":memory:", isolation_level=None, timeout=0)
            (file_format,) = self._db.execute("PRAGMA user_version").fetchone()
            if file_format > FORMAT:
                raise InputError(
                    f"the spool {path} has format {file_format}, from a newer agent; upgrade, or move it"
                )
            self._db.executescript(f"""
                PRAGMA page_size = {_PAGE_BYTES};
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA synchronous = OFF;
                PRAGMA max_page_count = {max(_MIN_PAGES, max_bytes // _PAGE_BYTES)};
                PRAGMA user_version = {FORMAT};
                CREATE TABLE IF NOT EXISTS samples (id INTEGER PRIMARY KEY AUTOINCREMENT, json BLOB);
            """)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"cannot use the spool {path}: {error}; each agent needs a --spool of its own"
            ) from None

    def close(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        (count,) = self._db.execute("SELECT count(*) FROM samples").fetchone()
        return int(count)

    def add(self, sample: Sample) -> None:
        packed = sample.pack()
        while not self._try_to_insert(packed):
            self.dropped += 1
            deleted = self._db.execute("DELETE FROM samples WHERE id = (SELECT min(id) FROM samples)")
            if not deleted.rowcount:
                return  # The sample is larger than the whole spool.

    def oldest(self) -> SpoolBatch:
        """Return as many of the oldest samples as one message takes."""
        rows = self._db.execute("SELECT id, json FROM samples ORDER BY id LIMIT ?", [MAX_BATCH]).fetchall()
        last_id = 0
        size = 0
        samples_json: list[bytes] = []
        for row_id, packed in rows:
            text = zlib.decompress(packed)
            size += len(text)
            if samples_json and size > MAX_BATCH_BYTES:
                break
            last_id = row_id
            samples_json.append(text)
        return SpoolBatch(last_id, samples_json)

    def discard(self, last_id: int) -> None:
        self._db.execute("DELETE FROM samples WHERE id <= ?", [last_id])

    def _try_to_insert(self, packed: bytes) -> bool:
        """Return False if the spool is full."""
        try:
            self._db.execute("INSERT INTO samples (json) VALUES (?)", [packed])
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
            return False
        return True
