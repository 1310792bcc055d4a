"""A web process's sockets reach the database through one thread, which keeps one connection open."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from django.db import Error as DatabaseError
from django.db import connection

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

_database_thread = ThreadPoolExecutor(1, thread_name_prefix="sockets-database")


async def query(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Call a function that uses the database, on the database's thread."""

    def call() -> Result:
        try:
            return function(*arguments)
        except DatabaseError:
            connection.close()  # the next call connects afresh
            raise

    return await asyncio.get_running_loop().run_in_executor(_database_thread, call)
