"""The two ways in which an agent starts a task. Neither lets one fail unseen.

A task that the agent cannot do without runs `beside` a block, and its failure ends the agent. A short job,
whose failure costs only that job, is given to `start_job`.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from twin.io.signals import stop_signals

T = TypeVar("T")
log = logging.getLogger(__name__)
CANCEL_AGAIN_S = 2
_jobs = set[asyncio.Task[Any]]()
"""The event loop itself keeps only a weak reference to a task."""


@asynccontextmanager
async def beside(*works: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run each work until the block ends. If one fails, end the block and the others, and raise its error.

    The error is raised as itself, not in a group, so that an InputError is still one message and exit 2.
    """
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_run_work(work)) for work in works]
            try:
                yield
            finally:
                asyncio.get_running_loop().call_later(CANCEL_AGAIN_S, _cancel_until_done, tasks)
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        first, *others = failures.exceptions
    else:
        return
    finally:
        for work in works:
            work.close()  # A task that is cancelled before its first step has never started its work.
    for other in others:
        log.error("a second task has failed too", exc_info=other)
    raise first


def start_job(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that nobody need await. If it fails, its traceback is logged."""
    job = asyncio.create_task(work, name=work.__qualname__)
    _jobs.add(job)
    job.add_done_callback(_end_job)
    return job


async def until_signalled(at_most_s: float | None = None) -> None:
    """Wait for one of the stop signals. Any later one is ignored, so that the agent can finish."""
    loop = asyncio.get_running_loop()
    signalled = loop.create_future()
    for number in stop_signals():
        loop.add_signal_handler(number, signalled.cancel)
    await asyncio.wait([signalled], timeout=at_most_s)


async def _run_work(work: Coroutine[Any, Any, None]) -> None:
    """A work that awaits a cancelled future seems cancelled, which a TaskGroup would pass over."""
    try:
        await work
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError(f"{work.__qualname__} has ended, although nobody cancelled it") from error


def _cancel_until_done(tasks: list[asyncio.Task[None]]) -> None:
    """A task can miss a cancellation that comes with an error, as when its socket closes at that moment."""
    if running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        asyncio.get_running_loop().call_later(CANCEL_AGAIN_S, _cancel_until_done, running)


def _end_job(job: asyncio.Task[Any]) -> None:
    _jobs.discard(job)
    if not job.cancelled() and job.exception():
        log.error("%s has failed", job.get_name(), exc_info=job.exception())
