"""A web process's sockets reach the database through one thread, which keeps one connection open."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from django.db import Error as DatabaseError
from django.db import OperationalError, connection

from controlplane.outages.causes import Outage, outage_of

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

_database_thread = ThreadPoolExecutor(1, thread_name_prefix="sockets-database")
_unanswered_at = 0.0
"""A call last found at this time that the database does not answer."""


async def query(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Call a function that uses the database, on the database's thread."""
    asked_at = time.monotonic()

    def call() -> Result:
        global _unanswered_at
        # Each call takes seconds to give up, so those that queued meanwhile would take hours together.
        if asked_at < _unanswered_at:
            raise OperationalError("an earlier query got no answer")
        try:
            return function(*arguments)
        except DatabaseError as error:
            connection.close()  # the next call connects afresh
            if outage_of(error) is Outage.NO_ANSWER:
                _unanswered_at = time.monotonic()
            raise

    return await asyncio.get_running_loop().run_in_executor(_database_thread, call)
