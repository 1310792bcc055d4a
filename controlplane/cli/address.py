"""A web server notes its address in the home as it starts, so that `twinpath login` can link to it."""

from contextlib import suppress

from controlplane.cli.processes import DEFAULT_URL, LOOPBACK
from controlplane.home import home
from twin.errors import InputError

_FILE_NAME = "address"
_EVERY_ADDRESS = {"0.0.0.0": LOOPBACK, "::": "::1"}
"""A server that listens on every address is reached through the loopback."""


def note_address(host: str, port: int) -> None:
    """Note the address if the home can be written. A production server may have a read-only file system."""
    host = _EVERY_ADDRESS.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    with suppress(InputError, OSError):
        (home() / _FILE_NAME).write_text(f"http://{host}:{port}")


def noted_address() -> str:
    """Return the address of the web server that started last with this home, or else the default one."""
    try:
        return (home() / _FILE_NAME).read_text() or DEFAULT_URL
    except (InputError, OSError):
        return DEFAULT_URL
