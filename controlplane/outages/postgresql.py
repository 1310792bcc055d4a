"""A connection to PostgreSQL gives up on a server that has frozen.

A frozen server's kernel still acknowledges packets, so no TCP timeout ends the wait, and `statement_timeout`
is the server's own to enforce. A fixed limit on the client would also cut off a long migration. So a query
that has been silent for a while goes on only as long as the server still answers a new connection.
"""

import time
from threading import Lock
from typing import Any, ClassVar, Self, TypeVar

import psycopg
from cachetools import TTLCache
from psycopg.abc import PQGen
from psycopg.errors import ConnectionTimeout, ReadOnlySqlTransaction

Result = TypeVar("Result")

SILENCE_S = 2
"""A query waits this long before the server is checked, and as long again between checks."""
CHECK_TIMEOUT_S = 3
IDLE_IN_TRANSACTION_S = 30
"""The server ends a transaction whose process has been silent for this long, which frees its row locks."""
_LIMIT_IDLE_TRANSACTIONS = f"""
    SELECT set_config('idle_in_transaction_session_timeout', '{IDLE_IN_TRANSACTION_S}s', false)
    WHERE current_setting('idle_in_transaction_session_timeout') = '0'
"""

_check_lock = Lock()
_recent_answer: TTLCache[str, bool] = TTLCache(maxsize=1, ttl=SILENCE_S)
"""All of a process's threads share one check."""


class ServerFrozen(psycopg.OperationalError):
    """The server answers neither a query nor a new connection."""


class WatchedConnection(psycopg.Connection[Any]):
    last_refusal: ClassVar[psycopg.OperationalError | None] = None
    """This is why the process's last attempt to connect failed, or None if it succeeded."""
    _conninfo: str
    _options: dict[str, Any]

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        try:
            connection = super().connect(conninfo, **options)
        except psycopg.OperationalError as refusal:
            WatchedConnection.last_refusal = refusal
            raise
        WatchedConnection.last_refusal = None
        connection._conninfo = conninfo
        connection._options = options
        connection.execute(_LIMIT_IDLE_TRANSACTIONS)
        return connection

    def wait(self, gen: PQGen[Result], *arguments: Any, **options: Any) -> Result:
        try:
            return super().wait(self._watched(gen), *arguments, **options)
        except (ServerFrozen, ReadOnlySqlTransaction):
            # A session that began read-only stays so, even after the database has become writable.
            self.pgconn.finish()
            raise

    def _watched(self, operation: PQGen[Result]) -> PQGen[Result]:
        """Pass the operation's steps on. Psycopg resumes it ten times a second even if nothing has come."""
        check_at = time.monotonic() + SILENCE_S
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted
                wanted = operation.send(ready)
                if ready:
                    check_at = time.monotonic() + SILENCE_S
                elif time.monotonic() > check_at:
                    if not self._server_answers():
                        raise ServerFrozen("PostgreSQL answers neither a query nor a new connection")
                    check_at = time.monotonic() + SILENCE_S
        except StopIteration as end:
            result: Result = end.value
            return result

    def _server_answers(self) -> bool:
        with _check_lock:
            answers = _recent_answer.get(self._conninfo)
            if answers is None:
                answers = _answers_a_connection(self._conninfo, self._options)
                _recent_answer[self._conninfo] = answers
            return answers


def _answers_a_connection(conninfo: str, options: dict[str, Any]) -> bool:
    try:
        psycopg.connect(conninfo, **(options | {"connect_timeout": CHECK_TIMEOUT_S})).close()
    except psycopg.OperationalError as error:
        return not isinstance(error, ConnectionTimeout)  # A refusal, as of one client too many, is an answer.
    return True
