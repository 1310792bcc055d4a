"""Temporary folders that do not outlast a kill: the next run removes those that dead runs have left."""

import fcntl
import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir, mkdtemp

OWNER_FILE = ".owner"
"""A run holds a lock on this file while it lives. The file names the folder, and the lock's host."""
ABANDONED_AFTER_S = 6 * 3600
"""No run leaves its folder unchanged for this long. The longest, a probe's, reads it for an hour."""


@contextmanager
def scratch_folder(parent: Path | None = None, prefix: str = "twinpath-") -> Iterator[Path]:
    """Yield a new folder that only this user can open, and remove it afterwards.

    By default its parent is the system's folder for temporary files.
    """
    parent = parent or Path(gettempdir())
    for earlier in parent.glob(f"{prefix}*"):
        with suppress(OSError):  # It is not a scratch folder, or is another user's.
            _remove_if_abandoned(earlier)
    folder = Path(mkdtemp(prefix=prefix, dir=parent))
    try:
        with (folder / OWNER_FILE).open("wb", buffering=0) as owner:
            is_locked = _lock(owner.fileno(), fcntl.LOCK_EX)
            owner.write(_folder_line(folder) + (_host_line() if is_locked else b""))
            try:
                yield folder
            finally:
                _empty(folder)
    finally:
        # On NFS, a folder cannot be removed while a file in it is open.
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    if folder.is_symlink() or not (folder / OWNER_FILE).is_file():
        return
    with (folder / OWNER_FILE).open("r+b") as owner:
        if owner.readline() != _folder_line(folder):
            return  # It is somebody's copy of a scratch folder, or a run is only now making it.
        if owner.readline() == _host_line():
            is_abandoned = _lock(owner.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        else:
            # A shared file system need not show one host the locks of another.
            is_abandoned = time.time() > folder.stat().st_mtime + ABANDONED_AFTER_S
    if is_abandoned:
        _empty(folder)
        shutil.rmtree(folder)


def _empty(folder: Path) -> None:
    """Remove the files, but for the owner's, so that a kill meanwhile leaves a folder that is still known."""
    for path in folder.glob("*"):
        if path.name != OWNER_FILE:
            with suppress(OSError):
                path.unlink()


def _lock(descriptor: int, flags: int) -> bool:
    """Return False if another run holds the lock, or if the file system has no locks."""
    try:
        fcntl.flock(descriptor, flags)
    except OSError:
        return False
    return True


def _folder_line(folder: Path) -> bytes:
    return os.fsencode(f"{folder.name}\n")


def _host_line() -> bytes:
    return os.fsencode(f"{socket.gethostname()}\n")
