"""Running an HTTP server until the process is told to stop."""

import asyncio
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hmac import compare_digest
from signal import SIGINT, SIGTERM
from typing import Any

from aiohttp import web

from twin.errors import InputError


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def is_authorised(request: web.Request, key: str) -> bool:
    """With no key, everyone is."""
    given = request.headers.get("Authorization", "").encode(errors="replace")
    return not key or compare_digest(given, f"Bearer {key}".encode())


@asynccontextmanager
async def serving(
    application: web.Application, host: str, port: int, drain_s: float = 0.1
) -> AsyncIterator[None]:
    """A handler is cancelled if its client hangs up. On leaving, those under way get `drain_s` to finish."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2**20), most_files))  # a stream takes three
    runner = web.AppRunner(application, handler_cancellation=True, access_log=None, shutdown_timeout=drain_s)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except OSError as error:
            raise InputError(f"cannot listen on {host} port {port}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()


async def until_signalled(chores: asyncio.Future[Any]) -> None:
    """Or until the chores end, whose exception it raises. They go on running."""
    stop = asyncio.get_running_loop().create_future()
    for signal in SIGINT, SIGTERM:
        asyncio.get_running_loop().add_signal_handler(signal, stop.cancel)
    await asyncio.wait([stop, chores], return_when=asyncio.FIRST_COMPLETED)
    if chores.done():
        chores.result()


async def cancel_and_wait(chores: asyncio.Future[Any]) -> None:
    """Stop gathered chores. If nobody awaited them, asyncio would log their cancellation as an error."""
    chores.cancel()
    with suppress(asyncio.CancelledError):
        await chores
