"""Keeps Python's garbage collector from stalling a process that handles many samples."""

import gc


def settle() -> None:
    """Call it once everything is imported. What exists then lasts, so need never be searched again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
