"""Reads the rows of a damaged spool page by page.

SQLite reaches a row only through the header and the pages above it, so one bad page can hide every row.
The layout is at https://www.sqlite.org/fileformat2.html, under "B-tree Pages" and "Record Format".
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path

from agents.link.spool_database import PAGE_BYTES, Damage, json_of

_TABLE_LEAF = 13
_LEAF_HEADER = struct.Struct(">BHHHB")
_CELL_OFFSET = struct.Struct(">H")
_PAGE_NUMBER = struct.Struct(">I")
_OVERFLOW_BYTES = PAGE_BYTES - _PAGE_NUMBER.size
_MAX_LOCAL_BYTES = PAGE_BYTES - 35
_MIN_LOCAL_BYTES = (PAGE_BYTES - 12) * 32 // 255 - 23
_MAX_VARINT_BYTES = 7
"""No true size or id needs more."""
_UNREADABLE = (Damage, OSError, IndexError, struct.error)


def readable_rows(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the id and the packed sample of each row that passes zlib's checksum, in no order."""
    with suppress(OSError), path.open("rb") as file:
        pages = _Pages(file.fileno())
        for number in range(1, pages.count + 1):
            with suppress(*_UNREADABLE):
                yield from _rows_in(pages.read(number), pages)


class _Pages:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.count = ceil(os.fstat(descriptor).st_size / PAGE_BYTES)

    def read(self, number: int) -> bytes:
        return os.pread(self._descriptor, PAGE_BYTES, (number - 1) * PAGE_BYTES)


def _rows_in(page: bytes, pages: _Pages) -> Iterator[tuple[int, bytes]]:
    kind, _, cells, _, _ = _LEAF_HEADER.unpack_from(page)
    if kind != _TABLE_LEAF:
        return
    offsets = page[_LEAF_HEADER.size :][: cells * _CELL_OFFSET.size]
    for (offset,) in _CELL_OFFSET.iter_unpack(offsets):
        with suppress(*_UNREADABLE):
            yield _row_at(page, offset, pages)


def _row_at(page: bytes, offset: int, pages: _Pages) -> tuple[int, bytes]:
    size, offset = _varint(page, offset)
    row_id, offset = _varint(page, offset)
    local_end = offset + _local_bytes(size)
    record = bytearray(page[offset:local_end])
    pointer = page[local_end:]
    visited = set[int]()
    while len(record) < size:
        (number,) = _PAGE_NUMBER.unpack_from(pointer)
        if number in visited:
            raise Damage("a row's pages form a loop")
        visited.add(number)
        pointer = pages.read(number)
        record += pointer[_PAGE_NUMBER.size :]
    header_bytes = record[0]
    packed = bytes(record[header_bytes:size])
    json_of(packed)
    return row_id, packed


def _local_bytes(size: int) -> int:
    """Return how much of a record is in its leaf. The rest is in a chain of overflow pages."""
    if size <= _MAX_LOCAL_BYTES:
        return size
    local_bytes = _MIN_LOCAL_BYTES + (size - _MIN_LOCAL_BYTES) % _OVERFLOW_BYTES
    return local_bytes if local_bytes <= _MAX_LOCAL_BYTES else _MIN_LOCAL_BYTES


def _varint(page: bytes, offset: int) -> tuple[int, int]:
    """Return the number at the offset, which has seven bits a byte, and the offset after it."""
    value = 0
    for position in range(offset, offset + _MAX_VARINT_BYTES):
        value = value << 7 | page[position] & 0x7F
        if page[position] < 0x80:
            return value, position + 1
    raise Damage("a number is too long")
