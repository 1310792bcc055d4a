"""The time that an agent stamps on its samples."""

import time

_EPOCH = time.time() - time.monotonic()


def steady_time() -> float:
    """Return the wall clock as it ran on from start-up, with no steps. The server corrects its offset."""
    return _EPOCH + time.monotonic()
