"""An engine's error, before an API has given it a format."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from http import HTTPStatus


class Stage(Enum):
    """The part of an engine that finds an error decides how the error reaches the client."""

    SCHEMA = auto()
    """The body does not match the route's schema."""
    HANDLER = auto()
    """The route's handler refuses the request before any answer has begun."""
    TOKENIZER = auto()
    """SGLang's tokenizer manager refuses the request. By then, some APIs have begun their stream."""
    SCHEDULER = auto()
    """SGLang's scheduler aborts the request. Every API reports that inside its stream."""


class RefusalError(Exception):
    def __init__(
        self,
        message: str,
        status: HTTPStatus = HTTPStatus.BAD_REQUEST,
        stage: Stage = Stage.HANDLER,
        param: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.stage = stage
        self.param = param


@contextmanager
def refusing_malformed_bodies() -> Iterator[None]:
    """Turn the errors of code that reads a body of the wrong shape into a refusal."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, IndexError) as error:
        raise RefusalError(f"the body is not a request: {error!r}", stage=Stage.SCHEMA) from None
