"""Starts tasks whose failures are logged. None may end the engine, which can always recompute."""

import asyncio
import logging
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
log = logging.getLogger("vllm.twinpath")


def start_job(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task on this event loop. The caller must keep it, but need not await it."""
    job = asyncio.create_task(work)
    job.add_done_callback(partial(_log_failure, work.__qualname__))
    return job


def submit_job(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> Future[T]:
    """Start a task on another thread's event loop."""
    job = asyncio.run_coroutine_threadsafe(work, loop)
    job.add_done_callback(partial(_log_failure, work.__qualname__))
    return job


def _log_failure(name: str, job: asyncio.Task[Any] | Future[Any]) -> None:
    if not job.cancelled() and job.exception():
        log.error("DualPath's %s has failed.", name, exc_info=job.exception())
