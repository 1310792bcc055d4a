"""The time that an agent stamps on its samples."""

import time

_EPOCH = time.time() - time.monotonic()


def steady_time() -> float:
    """The wall clock of start-up, running on without steps. The control plane corrects its offset."""
    return _EPOCH + time.monotonic()
