"""Reads an uploaded trace in a process of its own, to count its requests or to find what is wrong with it.

Reading a large trace takes a core for many seconds, and memory that Python would not give back. In the web
process it would slow every page and socket.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path
from threading import BoundedSemaphore

from twin.errors import InputError
from twin.io.console import BAD_INPUT_EXIT_CODE
from twin.workloads.traces import read_trace

MAX_AT_ONCE = 2
"""A web process checks this many traces at a time, which bounds the memory that uploads take."""
NICENESS = 10

_turns = BoundedSemaphore(MAX_AT_ONCE)


def count_requests(path: Path) -> int:
    """Return the number of requests in the trace, or raise an InputError that says what is wrong with it."""
    # -P keeps modules in the working directory from shadowing ours.
    command = [sys.executable, "-P", "-X", "utf8", "-m", __name__, str(path)]
    with _turns:
        child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")
    if child.returncode == BAD_INPUT_EXIT_CODE:
        raise InputError(child.stdout.strip())
    if child.returncode == -signal.SIGKILL:
        raise InputError(
            f"the server could not read {path}, perhaps because it ran out of memory; shorten it"
        )
    if child.returncode:
        raise RuntimeError(f"the trace's reader exited with status {child.returncode}: {child.stderr}")
    return int(child.stdout)


def _print_count(path: Path) -> None:
    os.nice(NICENESS)
    try:
        trajectories = read_trace(path, [])
    except InputError as error:
        print(error)
        sys.exit(BAD_INPUT_EXIT_CODE)
    print(sum(1 for trajectory in trajectories for _ in trajectory.turns))


if __name__ == "__main__":
    _print_count(Path(sys.argv[1]))
