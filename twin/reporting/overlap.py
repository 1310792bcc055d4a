"""The notes that say when one class's figures were measured without another class at work."""

from collections.abc import Iterator
from math import ceil

from twin.simulator.results.result import Result, Window
from twin.units import seconds

ENOUGH_OVERLAP = 0.8
"""Classes never end at quite the same time, so this share of a window counts as all of it."""


def overlap_notes(result: Result, after_warm_up: bool) -> Iterator[str]:
    """Yield a note for each class that ends well before another's figures have been measured.

    Every class starts at time 0. With `after_warm_up`, a class's figures leave out any warm-up.
    """
    windows = {}
    ends_s = {}
    for name, each in result.classes.items():
        if each.jct_s:
            ends_s[name] = each.jct_s
            steady_window = each.steady.window if after_warm_up and each.steady else None
            windows[name] = steady_window or Window(from_s=0, to_s=each.jct_s)
    for name, end_s in ends_s.items():
        missed = {other: each for other, each in windows.items() if each.share_before(end_s) < ENOUGH_OVERLAP}
        if missed:
            findings = " ".join(_finding(name, end_s, other, window) for other, window in missed.items())
            needed_s = ceil(max(window.to_s for window in missed.values()))
            yield (
                f"The class {name} ends at {seconds(end_s)}. {findings} To keep {name} at work, give it a "
                f"duration_s of {needed_s} or more, or a longer trace if it plays one."
            )


def _finding(name: str, end_s: float, measured: str, window: Window) -> str:
    start = seconds(window.from_s) if window.from_s else "the start"
    measured_over = f"The figures of {measured} are measured from {start} to {seconds(window.to_s)}"
    share = window.share_before(end_s)
    if share == 0:
        return f"{measured_over}, when {name} is no longer at work, so they do not show what it costs."
    percent = f"{share:.0%}" if share >= 0.01 else "under 1%"
    return f"{measured_over}, and {name} is at work for only {percent} of that time."
