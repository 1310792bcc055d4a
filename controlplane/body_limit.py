"""This ASGI middleware refuses a large request as it arrives.

Django would first spool the whole body to disk, whoever sent it. Only a trace may be large, and only if its
sender may upload one.
"""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, NamedTuple

from django.db import Error as DatabaseError
from django.http import parse_cookie

from controlplane.access.sessions import signed_in_actor
from controlplane.errors import Forbidden
from controlplane.outages.causes import explain, outage_of
from controlplane.rest import failure
from controlplane.sockets.database import query
from controlplane.tokens.services import authenticate
from controlplane.whatif.schemas import MAX_TRACE_BYTES, TRACE_TOO_LARGE
from controlplane.whatif.views import SIGNED_OUT
from twin.specs.messages import MAX_MESSAGE_BYTES
from twin.units import MIB

Application = Callable[[Any, Any, Any], Awaitable[None]]

API_UPLOAD_PATH = "/api/v1/traces"
BROWSER_UPLOAD_PATH = "/traces"


class _Limit(NamedTuple):
    """A body may have this many bytes. A larger one is answered with the status and the detail."""

    max_bytes: int
    status: int
    detail: str


_TOO_LARGE = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
_ORDINARY_LIMIT = _Limit(MAX_MESSAGE_BYTES, _TOO_LARGE, f"the body is over {MAX_MESSAGE_BYTES // MIB} MiB")
_TRACE_LIMIT = _Limit(MAX_TRACE_BYTES, _TOO_LARGE, f"the trace {TRACE_TOO_LARGE}")


def limited(application: Application) -> Application:
    async def middleware(scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope["headers"])
        declared_bytes = int(headers.get(b"content-length", 0))
        received_bytes = 0
        limit = _ORDINARY_LIMIT
        if scope["method"] == "POST" and scope["path"] in (API_UPLOAD_PATH, BROWSER_UPLOAD_PATH):
            try:
                limit = await query(_upload_limit, scope["path"], headers)
            except DatabaseError as error:
                limit = _Limit(MAX_MESSAGE_BYTES, HTTPStatus.SERVICE_UNAVAILABLE, explain(error))

        async def receive_within_limit() -> Any:
            nonlocal received_bytes
            if declared_bytes > limit.max_bytes:
                return await _refuse(send, limit)
            # A chunked body declares no length, so its bytes are counted too.
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > limit.max_bytes:
                return await _refuse(send, limit)
            return message

        try:
            await application(scope, receive_within_limit, send)
        except OSError as error:  # Django spools a large body to disk before any of its middleware runs.
            outage = outage_of(error)
            if outage is None:
                raise
            await _refuse(send, _Limit(0, HTTPStatus.SERVICE_UNAVAILABLE, outage.value))

    return middleware


def _upload_limit(path: str, headers: dict[bytes, bytes]) -> _Limit:
    """Return the limit for this sender's upload. The view checks the sender again, once it has the body."""
    if path == API_UPLOAD_PATH:
        _, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        actor = authenticate(token)
        if actor is None:
            return _Limit(MAX_MESSAGE_BYTES, HTTPStatus.UNAUTHORIZED, HTTPStatus.UNAUTHORIZED.phrase)
    else:
        actor = signed_in_actor(parse_cookie(headers.get(b"cookie", b"").decode("latin-1")))
        if actor is None:
            return _Limit(MAX_MESSAGE_BYTES, HTTPStatus.UNAUTHORIZED, SIGNED_OUT)
    try:
        actor.require("operator")
    except Forbidden as refusal:
        return _Limit(MAX_MESSAGE_BYTES, refusal.status, str(refusal))
    return _TRACE_LIMIT


async def _refuse(send: Any, limit: _Limit) -> dict[str, str]:
    """Answer the client, and return the message that makes Django drop the request."""
    refusal = failure(limit.status, limit.detail)
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": refusal.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": refusal.content})
    return {"type": "http.disconnect"}
