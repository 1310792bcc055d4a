"""A text file that grows by whole rows, even when its disk fills."""

import io
import logging
import os
import re
from pathlib import Path

from twin.errors import InputError

log = logging.getLogger(__name__)
ROW_END = "\r\n"
MAX_ROW_BYTES = 200


class RowFile:
    def __init__(self, path: Path, header: str, whole_row: str) -> None:
        """Open the file, and give a new one its header. `whole_row` is a pattern that no cut row matches."""
        self._path = path
        self._owed = ""
        """This text must come before the next row."""
        try:
            self._file = path.open("a+b", buffering=0)
            self._file.seek(0)
            first_line, _, _ = self._file.read(MAX_ROW_BYTES).decode("utf-8-sig", "replace").partition("\n")
            written_bytes = self._size_without_zeros()
            if first_line.strip("\0").strip() == header:
                self._cut_to(written_bytes)
                self._mend_last_row(f"{whole_row}|.?{header}")
            elif written_bytes:
                self.close()
                raise InputError(f"{path} holds something other than a recording; name another file")
            else:
                self._cut_to(0)
                self._append_or_owe(header)
        except OSError as error:
            raise InputError(f"cannot record to {path}: {error.strerror}") from None

    def append(self, row: str) -> None:
        """Write the whole row, or else raise an OSError and leave none of it."""
        unwritten = (self._owed + row + ROW_END).encode()
        written_bytes = 0
        try:
            while written_bytes < len(unwritten):
                written_bytes += self._file.write(unwritten[written_bytes:])
        except OSError:
            if written_bytes:
                self._file.truncate(self._size() - written_bytes)
            raise
        self._owed = ""

    def close(self) -> None:
        self._file.close()

    def _append_or_owe(self, line: str) -> None:
        """A full disk must not keep the gateway from starting. The first row that it loses is reported."""
        try:
            self.append(line)
        except OSError:
            self._owed = line + ROW_END

    def _size(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    def _cut_to(self, size: int) -> None:
        if size < self._size():  # A device, such as /dev/null, cannot be truncated.
            self._file.truncate(size)

    def _size_without_zeros(self) -> int:
        """After a power cut, zeros may stand for the last rows, which had not reached the disk."""
        for start in reversed(range(0, self._size(), io.DEFAULT_BUFFER_SIZE)):
            self._file.seek(start)
            if written := self._file.read(io.DEFAULT_BUFFER_SIZE).rstrip(b"\0"):
                return start + len(written)
        return 0

    def _mend_last_row(self, whole_row: str) -> None:
        """End a last row that lacks only its line end, and remove one that was cut short."""
        size = self._size()
        self._file.seek(max(0, size - MAX_ROW_BYTES))
        _, _, last_row = self._file.read().rpartition(b"\n")
        if not last_row:
            return
        if re.fullmatch(whole_row, last_row.decode(errors="replace").strip()):
            self._append_or_owe("")
        else:
            log.warning("%s ended with half a row, which is removed: %r", self._path, last_row)
            self._file.truncate(size - len(last_row))
