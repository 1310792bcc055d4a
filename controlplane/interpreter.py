"""Python's own settings, for a process that handles many samples and must also answer quickly."""

import gc
import sys


def tune() -> None:
    """Call it once everything is imported: what exists then lasts, so the collector need never search it."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    sys.setswitchinterval(0.001)  # a request's thread waits this long for the GIL after each of its queries
