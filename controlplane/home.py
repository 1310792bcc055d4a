"""The folder that holds an embedded control plane's state."""

import os
import secrets
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from twin.errors import InputError


def home() -> Path:
    path = Path(os.environ.get("TWINPATH_HOME") or user_data_path("twinpath")).expanduser().resolve()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {path} for state: {error.strerror}; set TWINPATH_HOME") from None
    return path


def stored_secret_key() -> str:
    path = home() / "secret-key"
    with FileLock(home() / "secret-key.lock"):
        if not (path.exists() and path.read_text()):
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(48))
        return path.read_text()
