"""The two ways in which a request ends without an answer."""

from http import HTTPStatus
from typing import Self

import orjson


class Rejection(Exception):
    """This error response goes to the client as it is. The request is not tried again."""

    def __init__(self, status: int, body: bytes) -> None:
        self.status = status
        self.body = body

    @classmethod
    def saying(cls, status: int, message: str) -> Self:
        """Make a rejection in OpenAI's error format."""
        error = {"message": message, "type": _error_type(status), "code": status}
        return cls(status, orjson.dumps({"error": error}))


class EngineFailure(Exception):
    """An instance failed, so the request may do better on other engines."""

    def __init__(self, instance: str, cause: str, dead: bool = False, status: int = 502) -> None:
        super().__init__(f"{instance} {cause}")
        self.instance = instance
        self.cause = cause
        """The cause continues a sentence that begins with the instance's name."""
        self.dead = dead
        """The instance does not answer at all."""
        self.status = status
        """The client gets this status if no retry is left."""


def _error_type(status: int) -> str:
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "rate_limit_error"
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return "server_error"
    return "invalid_request_error"
