"""This ASGI middleware refuses a large request as it arrives.

Django would first spool the whole body to disk, whoever sent it.
"""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from controlplane.rest import failure
from twin.specs.messages import MAX_MESSAGE_BYTES

Application = Callable[[Any, Any, Any], Awaitable[None]]


def limited(application: Application) -> Application:
    async def middleware(scope: Any, receive: Any, send: Any) -> None:
        declared_bytes = int(dict(scope["headers"]).get(b"content-length", 0))
        received_bytes = 0

        async def receive_within_limit() -> Any:
            nonlocal received_bytes
            if declared_bytes > MAX_MESSAGE_BYTES:
                return await _refuse(send)
            # A chunked body declares no length, so its bytes are counted too.
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_MESSAGE_BYTES:
                return await _refuse(send)
            return message

        await application(scope, receive_within_limit, send)

    return middleware


async def _refuse(send: Any) -> dict[str, str]:
    """Answer the client, and return the message that makes Django drop the request."""
    refusal = failure(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is over {MAX_MESSAGE_BYTES // 2**20} MiB"
    )
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": refusal.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": refusal.content})
    return {"type": "http.disconnect"}
