"""The soak's calls to servers that may be dead or paused."""

from contextlib import suppress
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout

NO_ANSWER = (ClientError, TimeoutError)
LOOK_TIMEOUT = ClientTimeout(total=10)


async def get_json(session: ClientSession, url: str, **params: float | str) -> Any:
    """Return the page's JSON, or None unless the server gives it promptly."""
    with suppress(*NO_ANSWER):
        async with session.get(url, params=params, timeout=LOOK_TIMEOUT) as reply:
            return await reply.json() if reply.ok else None
    return None


async def answers(session: ClientSession, url: str) -> bool:
    with suppress(*NO_ANSWER):
        async with session.get(url, timeout=LOOK_TIMEOUT) as reply:
            return reply.ok
    return False
