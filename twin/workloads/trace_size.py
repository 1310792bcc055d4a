"""Counts the requests of a trace."""

from pathlib import Path

from twin.workloads.traces import read_trace


def count_requests(path: Path) -> int:
    """Read the whole trace, so that an InputError says whatever is wrong with it."""
    return sum(1 for trajectory in read_trace(path, notes=[]) for _ in trajectory.turns)
