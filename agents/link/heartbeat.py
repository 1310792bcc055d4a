"""An agent has no port to probe, so a health check looks at the age of a file that the agent touches."""

import asyncio
import logging
import os
from pathlib import Path

from agents.disk import DISK_ERRNOS
from twin.errors import InputError

log = logging.getLogger(__name__)
INTERVAL_S = 5


async def keep_touching() -> None:
    """Touch the file that TWINPATH_HEARTBEAT names, if any, for as long as the event loop turns."""
    path = os.environ.get("TWINPATH_HEARTBEAT")
    is_failing = False
    while path:
        try:
            Path(path).touch()
        except OSError as error:
            problem = f"cannot write TWINPATH_HEARTBEAT, {path}: {error.strerror}"
            if error.errno not in DISK_ERRNOS:
                raise InputError(problem) from None
            if not is_failing:
                log.error("%s", problem)
            is_failing = True
        else:
            is_failing = False
        await asyncio.sleep(INTERVAL_S)
