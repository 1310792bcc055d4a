"""Files in /sys. Any of them may be missing, fail on read, or hold words in place of a number."""

import os


def text(path: str) -> str:
    try:
        descriptor = os.open(path, os.O_RDONLY)  # a third of the cost of open(), at a hundred files a second
        try:
            return os.read(descriptor, 4096).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def count(path: str) -> int | None:
    found = text(path)
    return int(found) if found.isdecimal() and int(found) < 2**64 else None


def entries(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))  # noqa: PTH208
    except OSError:
        return []
