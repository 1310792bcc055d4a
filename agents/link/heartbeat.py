"""An agent has no port to probe, so a health check looks at the age of a file that the agent touches."""

import asyncio
import os
from pathlib import Path

from twin.errors import InputError

INTERVAL_S = 5


async def keep_touching() -> None:
    """Touch the file that TWINPATH_HEARTBEAT names, if any, for as long as the event loop turns."""
    path = os.environ.get("TWINPATH_HEARTBEAT")
    while path:
        try:
            Path(path).touch()
        except OSError as error:
            raise InputError(f"cannot write TWINPATH_HEARTBEAT, {path}: {error.strerror}") from None
        await asyncio.sleep(INTERVAL_S)
