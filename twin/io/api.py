"""The client of Twinpath's own API."""

import os
import re
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import orjson
from pydantic import BaseModel, ValidationError

from twin.errors import InputError, explain
from twin.io.http import FILE, JSON, Body, FetchError, HttpClient, StatusError
from twin.schema import MAYBE_NEWER
from twin.units import MIB

Reply = TypeVar("Reply", bound=BaseModel)
TIMEOUT_S = 60
MAX_REPLY_BYTES = 256 * MIB
PROXY_STATUSES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class Unreachable(InputError):
    """The server gave no answer, or a proxy answered in its place, so a later request may succeed."""


def cluster_route(name: str) -> str:
    return f"clusters/{quote(name, safe='')}"


class ApiClient:
    """Calls a control plane with the token in TWINPATH_TOKEN. Every failure is an `InputError`.

    A route is relative to `/api/v1/`. Keyword arguments make the query, and a list repeats its key.
    """

    def __init__(self, server: str, timeout_s: float = TIMEOUT_S, max_bytes: int = MAX_REPLY_BYTES) -> None:
        token = os.environ.get("TWINPATH_TOKEN", "").strip()
        if not re.fullmatch(r"[\w-]+", token, re.ASCII):
            raise InputError("set TWINPATH_TOKEN to a token from `twinpath token create`")
        if not server.startswith(("http://", "https://")):
            raise InputError(
                f"--server {server}: give the control plane's address, as in http://127.0.0.1:8000"
            )
        self._server = server
        self._http = HttpClient(timeout_s, max_bytes, use_proxy=True, token=token)

    def get(self, route: str, reply: type[Reply], /, **query: object) -> Reply:
        return self._parse(reply, self.request("GET", route, **query))

    def post(self, route: str, body: Body, reply: type[Reply], /, **query: object) -> Reply:
        return self._parse(reply, self.request("POST", route, body, **query))

    def request(self, method: str, route: str, body: Body = None, /, **query: object) -> Any:
        """Return the reply as plain JSON, for a document that is passed on whole."""
        url = f"{self._server.rstrip('/')}/api/v1/{route}"
        if query:
            url += "?" + urlencode(query, doseq=True)
        content_type = JSON if isinstance(body, bytes) else FILE
        try:
            return orjson.loads(self._http.fetch(method, url, body, content_type))
        except StatusError as error:
            message = f"{self._server} answers {error.status}: {_detail(error)}"
            if error.status == HTTPStatus.UNAUTHORIZED:
                message += "; set TWINPATH_TOKEN to a valid token from `twinpath token create`"
            if error.status in PROXY_STATUSES:
                raise Unreachable(message) from None
            raise InputError(message) from None
        except FetchError as error:
            raise Unreachable(f"cannot use {self._server}: {error}") from None
        except orjson.JSONDecodeError:
            raise InputError(
                f"cannot use {self._server}: its answer is not JSON. Check that this is Twinpath's address"
            ) from None

    def _parse(self, reply: type[Reply], document: Any) -> Reply:
        try:
            return reply.model_validate(document, context=MAYBE_NEWER)
        except ValidationError as error:
            raise InputError(f"cannot use the answer from {self._server}: {explain(error)}") from None


def _detail(error: StatusError) -> str:
    """Return the cause that the API gives. A proxy's answer has none, so return its status's name."""
    try:
        return str(orjson.loads(error.body)["detail"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return error.reason
