"""Services raise these refusals. The API answers with the status; pages and commands show the message."""

from twin.errors import InputError


class Refusal(InputError):
    """The request is well formed, but cannot be carried out."""

    status = 422


class Forbidden(Refusal):
    """The actor's role does not allow the request."""

    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    """The request does not suit the present state of its subject."""

    status = 409


class Stale(Refusal):
    """The subject has changed since the revision that the actor saw."""

    status = 412


class TooLarge(Refusal):
    status = 413


class Busy(Refusal):
    """The same request may succeed later."""

    status = 429
