"""The sockets' way to the database: one thread and one lasting connection for each web process."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from django.db import Error, connection

R = TypeVar("R")
A = TypeVarTuple("A")

_thread = ThreadPoolExecutor(1, thread_name_prefix="sockets-database")


async def query(function: Callable[[*A], R], *arguments: *A) -> R:
    def call() -> R:
        try:
            return function(*arguments)
        except Error:
            connection.close()  # the next call connects afresh
            raise

    return await asyncio.get_running_loop().run_in_executor(_thread, call)
