"""A store that is a folder on a shared file system, with a file for each block."""

import asyncio
import errno
import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from twinpath_connector.blocks import KEY_PATTERN
from twinpath_connector.buffer import Slot, run_in_thread
from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.store.base import SUFFIX, StoreEntry

T = TypeVar("T")
log = logging.getLogger("vllm.twinpath")
ABANDONED_DRAFT_S = 3600
LISTING_TIMEOUT_S = 600
THREADS_PER_DEPTH = 4
"""Reads, writes and lookups each get their share of the threads."""
_BLOCK_NAME = re.compile(f"(?P<key>{KEY_PATTERN}){re.escape(SUFFIX)}")
_DRAFT_NAME = re.compile(rf"{KEY_PATTERN}\.[0-9a-f]{{32}}\.draft")


class FolderStore:
    """A file's modification time is when its block was last used. Other files here are left alone."""

    def __init__(self, folder: str, depth: int, timeout_s: float) -> None:
        self.bypasses_page_cache = True
        self._folder = Path(folder).expanduser().absolute()
        self._timeout_s = timeout_s
        # The store has threads of its own, so that a hung mount blocks no others.
        self._threads = ThreadPoolExecutor(THREADS_PER_DEPTH * depth, thread_name_prefix="twinpath-store")

    async def contains(self, key: str) -> bool:
        return await self._run(FailureKind.STORE_READ, lambda: self._contains(key))

    async def read(self, key: str, slot: Slot, on_bytes: Callable[[int], None]) -> None:
        size = await self._run(FailureKind.STORE_READ, lambda: self._read(key, slot.memory), [slot])
        on_bytes(size)

    async def write(self, key: str, slot: Slot, used_at: float) -> None:
        await self._run(FailureKind.STORE_WRITE, lambda: self._write(key, slot.memory, used_at), [slot])

    async def touch(self, entries: Mapping[str, StoreEntry]) -> None:
        def touch_all() -> None:
            for key, entry in entries.items():
                with suppress(FileNotFoundError):
                    self._set_used_at(self._path(key), entry.used_at)

        await self._run(FailureKind.STORE_WRITE, touch_all, timeout_s=LISTING_TIMEOUT_S)

    async def delete(self, key: str) -> None:
        await self._run(FailureKind.STORE_WRITE, lambda: self._path(key).unlink(missing_ok=True))

    async def list_blocks(self) -> dict[str, StoreEntry]:
        return await self._run(FailureKind.STORE_WRITE, self._list, timeout_s=LISTING_TIMEOUT_S)

    async def record_survivors(self, entries: Mapping[str, StoreEntry]) -> None:
        """The folder is its own index."""

    async def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _path(self, key: str) -> Path:
        return self._folder / (key + SUFFIX)

    async def _run(
        self, kind: FailureKind, work: Callable[[], T], slots: Sequence[Slot] = (), timeout_s: float = 0
    ) -> T:
        try:
            async with asyncio.timeout(timeout_s or self._timeout_s):
                return await run_in_thread(self._threads, slots, work)
        except OSError as error:
            reason = error.strerror or "It did not answer in time"
            raise Failure(kind, f"The store {self._folder} failed: {reason}.") from None

    def _contains(self, key: str) -> bool:
        try:
            self._path(key).stat()
        except FileNotFoundError:
            # The first write makes the folder, but a mount that has gone is a failure.
            self._folder.parent.stat()
            return False
        return True

    def _read(self, key: str, memory: memoryview) -> int:
        try:
            descriptor = self._open(self._path(key))
        except FileNotFoundError:
            raise Failure(FailureKind.MISSING_BLOCK, f"Block {key} is not in the store.") from None
        try:
            if os.fstat(descriptor).st_size != len(memory):
                raise Failure(FailureKind.DAMAGED_BLOCK, f"Block {key} has the wrong size.")
            if not self.bypasses_page_cache:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            return os.preadv(descriptor, [memory], 0)
        finally:
            os.close(descriptor)

    def _open(self, path: Path) -> int:
        """Open for direct I/O where the file system has it, which saves a copy of every byte."""
        if self.bypasses_page_cache:
            try:
                return os.open(path, os.O_RDONLY | os.O_DIRECT)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                self.bypasses_page_cache = False
        return os.open(path, os.O_RDONLY)

    def _write(self, key: str, memory: memoryview, used_at: float) -> None:
        """There is no fsync: a block that a crash cuts short fails its checksum, and is recomputed."""
        with suppress(FileExistsError):
            self._folder.mkdir()
            log.warning("DualPath has made the store %s, which did not exist. Is it shared?", self._folder)
        draft = self._folder / f"{key}.{uuid4().hex}.draft"
        try:
            draft.write_bytes(memory)
            self._set_used_at(draft, used_at)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    @staticmethod
    def _set_used_at(path: Path, used_at: float) -> None:
        os.utime(path, (used_at, used_at))

    def _list(self) -> dict[str, StoreEntry]:
        """List the blocks, and remove the drafts that killed writers have left."""
        entries = {}
        for file in os.scandir(self._folder):
            with suppress(FileNotFoundError):  # another engine has just evicted it
                if block := _BLOCK_NAME.fullmatch(file.name):
                    status = file.stat()
                    entries[block["key"]] = StoreEntry(status.st_size, status.st_mtime)
                elif _is_abandoned_draft(file):
                    Path(file).unlink()
        return entries


def _is_abandoned_draft(file: os.DirEntry[str]) -> bool:
    if not _DRAFT_NAME.fullmatch(file.name):
        return False
    return file.stat().st_ctime < time.time() - ABANDONED_DRAFT_S
