"""How a request ends without an answer."""

from typing import Self

import orjson


class Rejection(Exception):
    """Goes to the client as it is."""

    def __init__(self, status: int, body: bytes) -> None:
        self.status, self.body = status, body

    @classmethod
    def saying(cls, status: int, message: str) -> Self:
        kind = "invalid_request_error" if status < 500 else "server_error"
        kind = "rate_limit_error" if status == 429 else kind
        return cls(status, orjson.dumps({"error": {"message": message, "type": kind, "code": status}}))


class EngineFailure(Exception):
    """Another pair may do better. `dead` is an instance that does not even answer."""

    def __init__(self, instance: str, cause: str, dead: bool = False, status: int = 502) -> None:
        super().__init__(f"{instance} {cause}")
        self.instance = instance
        self.cause = cause
        self.dead = dead
        self.status = status
