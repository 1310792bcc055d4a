"""The home is the folder that holds an embedded control plane's state."""

import secrets
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from controlplane.environment import Environment
from twin.errors import InputError

SECRET_KEY_BYTES = 48


def home() -> Path:
    """Return the folder, which is created if need be so that only this user can open it."""
    path = Environment.read().home or user_data_path("twinpath")
    path = path.expanduser().resolve()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {path} for state: {error.strerror}; set TWINPATH_HOME") from None
    return path


def stored_secret_key() -> str:
    """Return Django's secret key, which the first process that asks for it makes."""
    folder = home()
    path = folder / "secret-key"
    with FileLock(folder / "secret-key.lock"):
        if not (path.exists() and path.read_text()):
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(SECRET_KEY_BYTES))
        return path.read_text()
