"""The shared KV store, emulated as the hashes of the blocks that it holds."""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path

from agents.emulator.tokens import TOKEN_BYTES
from twin.errors import InputError

KEY_BYTES = 12
MAX_BLOCKS = 2_000_000
LOCK_WAIT_MS = 2000


def block_keys(salt: str, text: bytes, block_tokens: int) -> list[bytes]:
    """Return a key for each whole block. A key is a hash of the block and of all before it."""
    block_bytes = block_tokens * TOKEN_BYTES
    prefix_hash = blake2b(salt.encode(), digest_size=KEY_BYTES)
    keys = []
    for end in range(block_bytes, len(text) + 1, block_bytes):
        prefix_hash.update(text[end - block_bytes : end])
        keys.append(prefix_hash.digest())
    return keys


class EmulatedStore:
    def __init__(self, path: Path | None, block_tokens: int) -> None:
        """Open the store. Processes that are given the same path share it."""
        self._block_tokens = block_tokens
        try:
            self._db = sqlite3.connect(path or ":memory:", timeout=LOCK_WAIT_MS / 1000, isolation_level=None)
            self._db.execute("PRAGMA synchronous = OFF")
            self._db.execute("CREATE TABLE IF NOT EXISTS blocks (key BLOB UNIQUE)")
        except sqlite3.Error as error:
            raise InputError(f"cannot use the store {path}: {error}") from None

    def held_tokens(self, keys: list[bytes]) -> int:
        with self._unless_locked():
            return self._block_tokens * self._held_blocks(keys)
        return 0

    def write(self, keys: list[bytes]) -> None:
        with self._unless_locked():
            self._add(keys[self._held_blocks(keys) :])

    @contextmanager
    def _unless_locked(self) -> Iterator[None]:
        """Skip the block if another engine keeps the file locked, as it does if it is paused in a write.

        A wait holds up all of this engine's requests, so it waits only once until the lock is free again.
        """
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            self._db.execute("PRAGMA busy_timeout = 0")
        else:
            self._db.execute(f"PRAGMA busy_timeout = {LOCK_WAIT_MS}")

    def _add(self, new_keys: list[bytes]) -> None:
        if not new_keys:
            return
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("INSERT OR IGNORE INTO blocks VALUES (?)", [[key] for key in new_keys])
            self._db.execute(
                "DELETE FROM blocks WHERE rowid < (SELECT max(rowid) FROM blocks) - ?", [MAX_BLOCKS]
            )

    def _held_blocks(self, keys: list[bytes]) -> int:
        """Return the length of the stored prefix, by a binary search for the first block that is missing."""
        return bisect_left(keys, True, key=self._is_missing)

    def _is_missing(self, key: bytes) -> bool:
        return self._db.execute("SELECT 1 FROM blocks WHERE key = ?", [key]).fetchone() is None
