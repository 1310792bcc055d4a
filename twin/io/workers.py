"""A pool of worker processes that never outlives the command which started it."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from multiprocessing import active_children, get_context, parent_process
from threading import Thread
from typing import Any, TypeVar

from twin.errors import InputError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Progress = Callable[[float], None]

POLL_INTERVAL_S = 0.2
SIGNAL_EXIT_BASE = 128

_shares_done: Any = None
"""In a worker, this is the shared array in which it writes how far each of its items has come."""


def run_in_workers(
    work: Callable[[Item, Progress], Outcome], items: Sequence[Item], progress: Progress
) -> list[Outcome]:
    """Return `work(item, its_progress)` for each item, with a process for each core.

    An exception, such as Ctrl-C's, ends the workers at once. If this process is killed, they end themselves.
    """
    context = get_context("spawn")
    shares_done = context.RawArray("d", len(items))
    other_children = set(active_children())
    processes = min(len(items), _cores())
    with (
        _sigterm_raising(),
        ProcessPoolExecutor(processes, context, _start_worker, (shares_done,)) as executor,
    ):
        try:
            futures = [executor.submit(_work_on, work, item, index) for index, item in enumerate(items)]
            _wait_for(futures, lambda: progress(sum(shares_done) / len(items)))
            return [future.result() for future in futures]
        except BrokenProcessPool:
            raise InputError(
                "a worker process died, perhaps because it ran out of memory; use fewer agents or requests"
            ) from None
        except BaseException:
            for worker in set(active_children()) - other_children:
                worker.kill()
            raise


@contextmanager
def _sigterm_raising() -> Iterator[None]:
    """Make SIGTERM raise SystemExit, with the status that a shell reports for it, so that the pool closes."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(SIGNAL_EXIT_BASE + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _cores() -> int:
    """Return the number of cores that this process may use, which a container can limit."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _wait_for(futures: list[Future[Outcome]], on_poll: Callable[[], None]) -> None:
    """Wait until all have ended, or raise the first exception."""
    pending = set(futures)
    while pending:
        ended, pending = wait(pending, POLL_INTERVAL_S, FIRST_EXCEPTION)
        for future in ended:
            future.result()
        on_poll()


def _start_worker(shares_done: Any) -> None:
    global _shares_done
    _shares_done = shares_done
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends Ctrl-C to the workers too.
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _work_on(work: Callable[[Item, Progress], Outcome], item: Item, index: int) -> Outcome:
    report = partial(_report, index)
    outcome = work(item, report)
    report(1)
    return outcome


def _report(index: int, share: float) -> None:
    _shares_done[index] = share
