"""Refuses a large request as it arrives. Django would first spool all of it to disk, whoever sent it."""

from collections.abc import Awaitable, Callable
from typing import Any

from controlplane.rest import failure
from twin.specs.messages import MAX_MESSAGE_BYTES

Application = Callable[[Any, Any, Any], Awaitable[None]]


def limited(application: Application) -> Application:
    async def guard(scope: Any, receive: Any, send: Any) -> None:
        declared, received = int(dict(scope["headers"]).get(b"content-length", 0)), 0

        async def counted() -> Any:
            nonlocal received
            if declared <= MAX_MESSAGE_BYTES:
                message = await receive()
                if (received := received + len(message.get("body", b""))) <= MAX_MESSAGE_BYTES:
                    return message
            refusal = failure(413, f"the body is over {MAX_MESSAGE_BYTES // 2**20} MiB")
            headers = [(b"content-type", b"application/json")]
            await send({"type": "http.response.start", "status": refusal.status_code, "headers": headers})
            await send({"type": "http.response.body", "body": refusal.content})
            return {"type": "http.disconnect"}

        await application(scope, counted, send)

    return guard
