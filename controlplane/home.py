"""The home is the folder that holds an embedded control plane's state."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_data_path

from controlplane.environment import MIN_SECRET_KEY_LENGTH, Environment
from twin.errors import InputError

SECRET_KEY_BYTES = 48


def home() -> Path:
    """Return the folder, which is created if need be so that only this user can open it."""
    path = Environment.read().home or user_data_path("twinpath")
    path = path.expanduser().resolve()
    with _writing_to(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def stored_secret_key() -> str:
    """Return Django's secret key, which the first process that asks for it makes."""
    path = home() / "secret-key"
    with _writing_to(path.parent):
        if not _holds_a_key(path):  # The lock is a file, which a read-only home could not take.
            with _lock("secret-key.lock"):
                if not _holds_a_key(path):
                    path.touch(mode=0o600)
                    path.write_text(secrets.token_urlsafe(SECRET_KEY_BYTES))
        return path.read_text()


def _holds_a_key(path: Path) -> bool:
    """A power cut or a full disk can leave the file zeroed or short, and such a key could be guessed."""
    return path.exists() and len(path.read_bytes().strip(b"\0")) >= MIN_SECRET_KEY_LENGTH


def schema_lock() -> ExitStack:
    """Wait until no other process creates, upgrades or restores the SQLite database."""
    return _lock("migrate.lock")


@contextmanager
def only_control_plane(activity: str) -> Iterator[None]:
    """Keep the home to this process. Another that asks for it is told this one's id and activity."""
    note = home() / "up.holder"
    try:
        lock = _lock("up.lock", timeout_s=0)
    except Timeout:
        holder = note.read_text() if note.exists() else ""
        raise InputError(
            f"Twinpath is already running on {home()}{holder}; stop it, or set another TWINPATH_HOME"
        ) from None
    with lock:
        with suppress(OSError):  # The database reports a full disk.
            note.write_text(f" (process {os.getpid()}, {activity})")
        yield


def _lock(name: str, timeout_s: float = -1) -> ExitStack:
    """Take a lock now, and return what releases it. The kernel releases it if this process dies."""
    folder = home()
    held = ExitStack()
    with _writing_to(folder):
        held.enter_context(FileLock(folder / name, timeout=timeout_s))
    return held


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:  # This is an OSError too.
        raise
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}; mend that, or set another TWINPATH_HOME"
        ) from None
