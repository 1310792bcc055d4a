"""Reads an engine's error, in any of the engines' formats, and says whose fault it is."""

from http import HTTPStatus

from agents.gateway.bodies import Json
from agents.gateway.errors import RETRY_AFTER_S, EngineFailure, FailureKind, Rejection
from twin.specs.topology import InstanceSpec

KEY_REFUSED = "refuses the gateway's key, so set TWINPATH_ENGINE_KEY to its --api-key"
_FULL_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_FULL_IN_SGLANGS_RESPONSES = ("503: ", "The request queue is full")
"""On that route, SGLang reports a full queue as the client's mistake or as a server error."""
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "BadRequest": 400,
    "BadRequestError": 400,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 503,
}
"""In Messages and Responses, an error inside a stream has one of these names in place of a status."""


def error_of_status(
    instance: InstanceSpec, status: int, reply: Json, retry_after: str = RETRY_AFTER_S
) -> Rejection | EngineFailure:
    """Return a Rejection if any engine would answer the same, and otherwise an EngineFailure."""
    error = _error_in(reply)
    message = str(error.get("message") or error.get("detail") or f"the status {status}")
    if message.startswith(_FULL_IN_SGLANGS_RESPONSES):
        status = HTTPStatus.SERVICE_UNAVAILABLE
    if status == HTTPStatus.UNAUTHORIZED:
        return EngineFailure(instance, KEY_REFUSED, FailureKind.BROKEN)
    if status in _FULL_STATUSES:
        return EngineFailure(instance, f"has no room: {message:.200}", FailureKind.FULL, status, retry_after)
    is_clients_mistake = 400 <= status < 500 and status != HTTPStatus.REQUEST_TIMEOUT
    # vLLM answers 501 to a request for something that its model cannot do.
    if is_clients_mistake or status == HTTPStatus.NOT_IMPLEMENTED:
        return Rejection(status, message, engine_error=error)
    return EngineFailure(instance, f"answered {status}: {message:.200}")


def error_of_event(instance: InstanceSpec, event: Json) -> Rejection | EngineFailure:
    """Return the error that an engine reports after it has answered with 200."""
    error = _error_in(event)
    code = str(error.get("code"))
    if code.isdecimal():
        status = int(code)
    else:
        status = _STATUS_BY_NAME.get(code) or _STATUS_BY_NAME.get(str(error.get("type")), 500)
    return error_of_status(instance, status, event)


def _error_in(reply: Json) -> Json:
    """Return the error object, which is nested in most replies, but not in SGLang's unstreamed ones."""
    response = reply.get("response")
    error = response.get("error") if isinstance(response, dict) else reply.get("error")
    if isinstance(error, str):
        return {"message": error}
    return error if isinstance(error, dict) else reply
