"""All of OpenAI's APIs have one format for errors."""

from http import HTTPStatus

from agents.gateway.bodies import Json
from agents.gateway.errors import Rejection


def openai_error(rejection: Rejection) -> Json:
    """Return the error's body. An engine's own `type`, `param` and `code` are kept."""
    usual = {"type": _error_type(rejection.status), "code": rejection.status}
    return {"error": usual | (rejection.engine_error or {}) | {"message": rejection.message}}


def _error_type(status: int) -> str:
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "rate_limit_error"
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return "server_error"
    return "invalid_request_error"
