"""Reads files in /sys. Any of them may be missing, fail on read, or hold words in place of a number."""

import os

MAX_FILE_BYTES = 4096
COUNTER_RANGE = 2**64


def read_text(path: str) -> str:
    """Return the file's text, or the empty string if it cannot be read."""
    try:
        # This takes a third of the time of open(), and the agent reads a hundred files a second.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, MAX_FILE_BYTES).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def read_count(path: str) -> int | None:
    text = read_text(path)
    return int(text) if text.isdecimal() and int(text) < COUNTER_RANGE else None


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))  # noqa: PTH208
    except OSError:
        return []


def pci_address(bus_id: str) -> str:
    """Return NVIDIA's bus id as sysfs writes it: in lower case, and with a domain of four digits."""
    return bus_id[-len("0000:00:00.0") :].lower()
