"""The samples that the control plane has not yet acknowledged."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from agents.link.salvage import readable_rows
from agents.link.spool_database import (
    FILE_ERRORS,
    PAGE_BYTES,
    code_of,
    is_damage,
    json_of,
    open_file,
    open_in_memory,
)
from twin.errors import InputError
from twin.specs.messages import MAX_BATCH, MAX_MESSAGE_BYTES
from twin.specs.sample import Sample

T = TypeVar("T")
log = logging.getLogger(__name__)
DEFAULT_MAX_BYTES = 64 * 2**20
MAX_BATCH_BYTES = MAX_MESSAGE_BYTES // 8
RETRY_FILE_S = 10
_MIN_PAGES = 8
_TREE_PAGES = 4
"""An insert may need this many new pages besides those that its row fills."""


class SpoolBatch(NamedTuple):
    last_id: int
    """Give this id to `Spool.discard` once the batch is stored."""
    samples_json: list[bytes]


class Spool:
    """The spool is a bounded queue that outlives the process. When it is full, it drops the oldest.

    No fault of its file or its disk reaches the caller. The samples that can be read move to memory, and from
    there to a sound file as soon as one can be written.
    """

    def __init__(self, path: Path | None, max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        """Open the spool at `path`, or keep one in memory if that is None."""
        self.dropped = 0
        self._path = Path(os.path.realpath(path)) if path else None
        self._max_pages = max(_MIN_PAGES, max_bytes // PAGE_BYTES)
        self._last_batch_id = 0
        self._retry_file_at = 0.0
        self._is_disk_failing = False
        self._is_in_file = False
        self._db = open_in_memory()
        self._limit_size()
        if self._path:
            try:
                self._use(open_file(self._path), is_file=True)
            except FILE_ERRORS as error:
                self._leave_file(self._path, error)

    def close(self) -> None:
        self._return_to_file()
        self._db.close()

    def __len__(self) -> int:
        (count,) = self._despite_faults(lambda: self._db.execute("SELECT count(*) FROM samples").fetchone())
        return int(count)

    def add(self, sample: Sample) -> None:
        packed = sample.pack()
        self._despite_faults(lambda: self._insert(packed))
        self._return_to_file_if_due()

    def oldest(self) -> SpoolBatch:
        """Return as many of the oldest samples as one message takes."""
        batch = self._despite_faults(self._read_batch)
        self._last_batch_id = batch.last_id
        return batch

    def discard(self, last_id: int) -> None:
        self._despite_faults(lambda: self._db.execute("DELETE FROM samples WHERE id <= ?", [last_id]))

    def _insert(self, packed: bytes) -> None:
        while not self._try_to_insert(packed):
            deleted = self._db.execute("DELETE FROM samples WHERE id = (SELECT min(id) FROM samples)")
            self.dropped += 1
            if not deleted.rowcount:
                return  # The sample is larger than the whole spool.

    def _try_to_insert(self, packed: bytes) -> bool:
        """Return False if the spool is full. SQLite gives the same error for a full disk, which is raised."""
        try:
            self._db.execute("INSERT INTO samples (json) VALUES (?)", [packed])
        except sqlite3.OperationalError as error:
            (pages,) = self._db.execute("PRAGMA page_count").fetchone()
            has_room = pages + len(packed) // PAGE_BYTES + _TREE_PAGES < self._max_pages
            if code_of(error) != sqlite3.SQLITE_FULL or (has_room and self._is_in_file):
                raise
            return False
        return True

    def _read_batch(self) -> SpoolBatch:
        rows = self._db.execute("SELECT id, json FROM samples ORDER BY id LIMIT ?", [MAX_BATCH]).fetchall()
        last_id = 0
        size = 0
        samples_json: list[bytes] = []
        for row_id, packed in rows:
            text = json_of(packed)
            size += len(text)
            if samples_json and size > MAX_BATCH_BYTES:
                break
            last_id = row_id
            samples_json.append(text)
        return SpoolBatch(last_id, samples_json)

    def _despite_faults(self, operation: Callable[[], T]) -> T:
        while self._path and self._is_in_file:
            try:
                return operation()
            except FILE_ERRORS as error:
                self._leave_file(self._path, error)
        return operation()

    def _leave_file(self, path: Path, error: Exception) -> None:
        """Move the rows that can be read to memory. They keep their ids, as a batch may be on its way."""
        self._db.close()
        memory = open_in_memory()
        memory.execute("INSERT INTO sqlite_sequence VALUES ('samples', ?)", [self._last_batch_id])
        memory.executemany("INSERT OR IGNORE INTO samples VALUES (?, ?)", readable_rows(path))
        self._use(memory, is_file=False)
        if is_damage(error):
            self._set_aside(path, error)
            self._return_to_file_if_due()
        else:
            self._note_disk_failure(error)

    def _set_aside(self, path: Path, error: Exception) -> None:
        """Only the last damaged file is kept, so that they cannot fill the disk."""
        aside = path.with_name(f"{path.name}.damaged")
        outcome = f"is moved to {aside.name}"
        try:
            path.replace(aside)
        except OSError as failure:
            outcome = f"cannot be moved aside ({failure.strerror})"
            with suppress(OSError):
                os.truncate(path, 0)
        log.error(
            "the spool %s is damaged (%s), and %s; %d samples could still be read, and will be sent",
            path,
            error,
            outcome,
            len(self),
        )

    def _return_to_file_if_due(self) -> None:
        if not self._is_in_file and time.monotonic() >= self._retry_file_at:
            self._retry_file_at = time.monotonic() + RETRY_FILE_S
            self._return_to_file()

    def _return_to_file(self) -> None:
        """Replace what the file holds with the samples in memory, if it can be written."""
        if self._is_in_file or self._path is None:
            return
        try:
            with ExitStack() as on_failure:
                file = open_file(self._path)
                on_failure.callback(file.close)
                self._db.backup(file)
                on_failure.pop_all()
        except (*FILE_ERRORS, InputError) as error:
            if is_damage(error):
                self._set_aside(self._path, error)
            else:
                self._note_disk_failure(error)
            return
        self._use(file, is_file=True)
        if self._is_disk_failing:
            log.warning("the spool %s can be written again", self._path)
        self._is_disk_failing = False

    def _note_disk_failure(self, error: Exception) -> None:
        if not self._is_disk_failing:
            log.error(
                "the spool %s cannot be written (%s); until it can, samples wait in memory, "
                "and a restart loses them",
                self._path,
                error,
            )
        self._is_disk_failing = True
        self._retry_file_at = time.monotonic() + RETRY_FILE_S

    def _use(self, db: sqlite3.Connection, is_file: bool) -> None:
        self._db.close()
        self._db = db
        self._is_in_file = is_file
        self._limit_size()

    def _limit_size(self) -> None:
        self._db.execute(f"PRAGMA max_page_count = {self._max_pages}")
