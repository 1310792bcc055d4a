"""Samples that the control plane has not yet acknowledged."""

import sqlite3
import zlib
from pathlib import Path

from twin.errors import InputError
from twin.specs.messages import MAX_BATCH, MAX_MESSAGE_BYTES
from twin.specs.sample import Sample

FORMAT = 1
DEFAULT_MAX_BYTES = 64 * 2**20
_PAGE_BYTES = 4096


class Spool:
    """A bounded queue that outlives the process. When it is full the oldest samples go."""

    def __init__(self, path: Path | None, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.dropped = 0
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path or ":memory:", isolation_level=None, timeout=0)
            if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise InputError(
                    f"the spool {path} has format {found}, from a newer agent; upgrade, or move it"
                )
            self._db.executescript(f"""
                PRAGMA page_size = {_PAGE_BYTES}; PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF;
                PRAGMA max_page_count = {max(8, max_bytes // _PAGE_BYTES)}; PRAGMA user_version = {FORMAT};
                CREATE TABLE IF NOT EXISTS samples (id INTEGER PRIMARY KEY AUTOINCREMENT, json BLOB);
            """)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"cannot use the spool {path}: {error}; each agent needs a --spool of its own"
            ) from None

    def close(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM samples").fetchone()[0])

    def add(self, sample: Sample) -> None:
        packed = sample.pack()
        while True:
            try:
                self._db.execute("INSERT INTO samples (json) VALUES (?)", [packed])
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                    raise
                self.dropped += 1
                if not self._db.execute(
                    "DELETE FROM samples WHERE id = (SELECT min(id) FROM samples)"
                ).rowcount:
                    return

    def oldest(self) -> tuple[int, list[bytes]]:
        """As many as one message takes, as JSON, and the mark to give `discard` once they are stored."""
        mark, size, batch = 0, 0, list[bytes]()
        for number, packed in self._db.execute(
            "SELECT * FROM samples ORDER BY id LIMIT ?", [MAX_BATCH]
        ).fetchall():
            text = zlib.decompress(packed)
            if (size := size + len(text)) > MAX_MESSAGE_BYTES // 8 and batch:
                break
            mark = number
            batch.append(text)
        return mark, batch

    def discard(self, mark: int) -> None:
        self._db.execute("DELETE FROM samples WHERE id <= ?", [mark])
