"""Long work reports the share of itself that is done, and a part of that work reports within its own span."""

from collections.abc import Callable

Progress = Callable[[float], None]


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """Return the progress of a part, which takes the whole from `start` to `end`."""
    return lambda share: progress(start + share * (end - start))
