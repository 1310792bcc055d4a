"""Long work reports the share of itself that is done, and a part of that work reports within its own span."""

from collections.abc import Callable

Progress = Callable[[float], None]


def ignore_progress(share: float) -> None:
    """This is the progress of work that nobody watches."""


def never_backwards(progress: Progress) -> Progress:
    """Return a progress that stands still while a step is done again."""
    furthest = 0.0

    def report(share: float) -> None:
        nonlocal furthest
        furthest = max(furthest, share)
        progress(furthest)

    return report


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """Return the progress of a part, which takes the whole from `start` to `end`."""
    return lambda share: progress(start + share * (end - start))
