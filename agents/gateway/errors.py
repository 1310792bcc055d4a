"""The two ways in which a request ends without an answer."""

from enum import Enum, auto
from http import HTTPStatus

from twin.specs.topology import InstanceSpec

RETRY_AFTER_S = "1"


class Rejection(Exception):
    """The client gets this error, in the format of its API. The request is not tried again."""

    def __init__(
        self,
        status: int,
        message: str,
        engine_error: dict[str, object] | None = None,
        retry_after: str = RETRY_AFTER_S,
    ) -> None:
        super().__init__(message)
        self.status = int(status)
        self.message = message
        self.engine_error = engine_error
        """This is the engine's own error object, if it was an engine that refused the request."""
        self.retry_after = retry_after


class FailureKind(Enum):
    DOWN = auto()
    """The instance does not answer at all."""
    BROKEN = auto()
    """The instance failed in a way that no client's request can cause."""
    UNEXPLAINED = auto()
    """The instance failed this request, which may be the fault of either."""
    FULL = auto()
    """The instance is healthy, but its queue has no room."""


class EngineFailure(Exception):
    """An instance did not serve the request, which may do better on another."""

    def __init__(
        self,
        instance: InstanceSpec,
        cause: str,
        kind: FailureKind = FailureKind.UNEXPLAINED,
        status: int = HTTPStatus.BAD_GATEWAY,
        retry_after: str = RETRY_AFTER_S,
    ) -> None:
        super().__init__(f"{instance.name} {cause}")
        self.instance = instance
        self.cause = cause
        """The cause continues a sentence that begins with the instance's name."""
        self.kind = kind
        self._status = status
        self._retry_after = retry_after

    def as_rejection(self) -> Rejection:
        """Return what the client gets if no retry is left."""
        return Rejection(self._status, str(self), retry_after=self._retry_after)


class NoConnection(EngineFailure):
    """The instance was never sent the request, which therefore cannot have harmed it."""

    def __init__(self, instance: InstanceSpec) -> None:
        super().__init__(instance, "accepts no connection", FailureKind.DOWN)
