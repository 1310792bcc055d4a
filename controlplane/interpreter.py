"""This module tunes Python for a process that handles many samples and must also answer quickly."""

import gc
import sys

ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000
THREAD_SWITCH_INTERVAL_S = 0.001
"""A request's thread waits this long for the GIL after each of its queries."""


def tune() -> None:
    """Call this once everything is imported. What exists by then lasts, so the collector can skip it."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    sys.setswitchinterval(THREAD_SWITCH_INTERVAL_S)
