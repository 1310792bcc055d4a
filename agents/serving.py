"""Runs an HTTP server for as long as a block lasts."""

import resource
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from hmac import compare_digest

from aiohttp import web

from twin.errors import InputError

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
MAX_OPEN_FILES = 2**20
LISTEN_BACKLOG = 4096


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def is_authorised(request: web.Request, key: str) -> bool:
    """Say whether the request carries the key. If the key is empty, every request is authorised."""
    given = request.headers.get("Authorization", "").encode(errors="replace")
    return not key or compare_digest(given, f"Bearer {key}".encode())


@asynccontextmanager
async def serving(
    application: web.Application, host: str, port: int, drain_s: float = 0.1
) -> AsyncIterator[None]:
    """Serve the application until the block ends, and then give requests `drain_s` to finish.

    A handler is cancelled if its client hangs up.
    """
    _raise_open_file_limit()
    runner = web.AppRunner(application, handler_cancellation=True, access_log=None, shutdown_timeout=drain_s)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=LISTEN_BACKLOG).start()
        except OSError as error:
            raise InputError(f"cannot listen on {host} port {port}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()


def _raise_open_file_limit() -> None:
    # Each stream through the gateway takes three sockets, so the usual soft limit of 1,024 is soon reached.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, MAX_OPEN_FILES), hard_limit))
