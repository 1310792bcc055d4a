"""Writes a zip file a piece at a time, so that a large one is never held in memory."""

import time
from collections.abc import Iterable, Iterator, Mapping
from stat import S_IFREG
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

UNIX_MODE_SHIFT = 16
"""A zip entry keeps a file's Unix mode in the upper half of its external attributes."""


class _Outbox:
    """An outbox is a file that cannot seek, and keeps what is written to it until that is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: bytes, /) -> int:
        self._pieces.append(piece)
        return len(piece)

    def take(self) -> bytes:
        taken = b"".join(self._pieces)
        self._pieces.clear()
        return taken

    def flush(self) -> None:
        """ZipFile requires this method."""

    def close(self) -> None:
        """ZipFile requires this method."""


def zipped(files: Mapping[str, Iterable[bytes]]) -> Iterator[bytes]:
    """Yield a zip of the files, each given as its pieces. A shell script is executable."""
    outbox = _Outbox()
    with ZipFile(outbox, "w") as archive:
        for name, pieces in files.items():
            with archive.open(_entry(name), "w") as file:
                for piece in pieces:
                    file.write(piece)
                    yield outbox.take()
    yield outbox.take()


def _entry(name: str) -> ZipInfo:
    entry = ZipInfo(name, time.localtime()[:6])
    entry.compress_type = ZIP_DEFLATED
    mode = 0o755 if name.endswith(".sh") else 0o644
    entry.external_attr = (S_IFREG | mode) << UNIX_MODE_SHIFT
    return entry
