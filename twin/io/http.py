"""Blocking HTTP requests, within limits of time and size."""

import logging
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from io import IOBase
from typing import BinaryIO
from urllib.request import getproxies, proxy_bypass

import httpx

from twin.errors import InputError
from twin.units import MIB

JSON = "application/json"
FILE = "application/octet-stream"
MAX_REDIRECTS = 10
MAX_ERROR_BYTES = 64 * 1024
_ERROR_NUMBER = re.compile(r"^\[Errno -?\d+\] ")
_ADDRESS = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/[!-~]*)?")
_CREDENTIALS = re.compile(r"^(\w+://)?.*@", re.DOTALL)

Body = bytes | BinaryIO | None
"""An open file is sent a piece at a time."""

# At INFO, httpx logs the URL of every request, and a webhook's URL is a secret.
logging.getLogger("httpx").setLevel(logging.WARNING)


class FetchError(OSError):
    """A request failed. The message gives the cause and leaves out the URL, which may be a secret."""


class StatusError(FetchError):
    """The server answered with a status other than success."""

    def __init__(self, status: int, reason: str, body: bytes) -> None:
        super().__init__(f"HTTP Error {status}: {reason}")
        self.status = status
        self.reason = reason
        self.body = body


class UntrustedError(FetchError):
    """The server's certificate failed its check."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


def require_http_url(url: str) -> str:
    """Return the URL, or raise an InputError if it is not an HTTP address."""
    if not _ADDRESS.fullmatch(url):
        shown = _CREDENTIALS.sub(r"\1***@", url)
        raise InputError(f"{shown!r:.100} is not an address such as http://127.0.0.1:8000")
    return url


@dataclass(frozen=True)
class HttpClient:
    """A client has the limits and credentials of one kind of request. Every failure is a `FetchError`.

    No connection or cookie outlives a request, so threads may share a client.
    """

    timeout_s: float
    """The timeout bounds each wait: for a connection, or for the next bytes to be sent or received."""
    max_bytes: int = MIB
    use_proxy: bool = False
    """The environment's `http_proxy`, `https_proxy` and `no_proxy` apply only if this is set."""
    token: str = field(default="", repr=False)
    """The token is sent as a bearer, and never follows a redirect to another scheme, host or port."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """These headers may be secret too, so they go only where the token goes."""
    tls: ssl.SSLContext | None = None
    """By default, the system's CA store is trusted."""

    def fetch(self, method: str, url: str, body: Body = None, content_type: str = JSON) -> bytes:
        """Make a request, and return the whole body of the answer."""
        with self._open(method, url, body, content_type) as response:
            return _read(response, self.max_bytes)

    def send(self, method: str, url: str, body: bytes) -> None:
        """Send JSON, and wait only for the answer's status."""
        with self._open(method, url, body, JSON):
            pass

    @contextmanager
    def _open(self, method: str, url: str, body: Body, content_type: str) -> Iterator[httpx.Response]:
        """Yield a successful response whose body is still unread."""
        try:
            request = httpx.Request(method, url, content=body, headers=self._headers(body, content_type))
            # httpx could follow the redirects itself, but it would read their bodies with no limit.
            for _ in range(MAX_REDIRECTS + 1):
                with (
                    self._connect(request.url) as client,
                    closing(client.send(request, stream=True)) as response,
                ):
                    if response.next_request is None:
                        _require_success(response)
                        yield response
                        return
                request = response.next_request
                if _origin(request.url) != _origin(response.url):
                    self._drop_credentials(request)
                if isinstance(body, IOBase):
                    body.seek(0)
        except httpx.TimeoutException:
            raise FetchError(f"timed out after {self.timeout_s:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, OverflowError) as error:
            raise _fetch_error(error) from None
        raise FetchError(f"the server redirected more than {MAX_REDIRECTS} times")

    def _headers(self, body: Body, content_type: str) -> httpx.Headers:
        # A compressed answer could grow past the limit of size as it is decoded.
        headers = httpx.Headers({"Accept-Encoding": "identity", "User-Agent": "twinpath"})
        headers.update(self.headers)
        if body is not None:
            headers["Content-Type"] = content_type
        if self.token:
            if not (self.token.isascii() and self.token.isprintable()):
                raise FetchError("the token holds a character that an HTTP header cannot carry")
            headers["Authorization"] = f"Bearer {self.token}"
        return headers

    def _drop_credentials(self, request: httpx.Request) -> None:
        for name in ("Authorization", *self.headers):
            request.headers.pop(name, None)
        request.headers["Host"] = request.url.netloc.decode()

    def _connect(self, url: httpx.URL) -> httpx.Client:
        proxy = _proxy_for(url) if self.use_proxy else None
        tls = self.tls or system_tls_context()
        return httpx.Client(timeout=self.timeout_s, verify=tls, proxy=proxy, trust_env=False)


@cache
def system_tls_context() -> ssl.SSLContext:
    """Trust the system's CA store, where a site installs its own CA. httpx would trust only certifi's."""
    return ssl.create_default_context()


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _fetch_error(error: Exception) -> FetchError:
    message = _ERROR_NUMBER.sub("", str(error)) or type(error).__name__
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return UntrustedError(message, cause.verify_message.removesuffix("."))
        cause = cause.__cause__ or cause.__context__
    return FetchError(message)


def _proxy_for(url: httpx.URL) -> str | None:
    # httpx can read the environment itself, but it then fails on a SOCKS `all_proxy` that it would not use.
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _require_success(response: httpx.Response) -> None:
    if response.is_success:
        return
    try:
        body = _read(response, MAX_ERROR_BYTES)
    except (FetchError, httpx.HTTPError):
        body = b""
    raise StatusError(response.status_code, response.reason_phrase, body)


def _read(response: httpx.Response, max_bytes: int) -> bytes:
    chunks = []
    size = 0
    try:
        for chunk in response.iter_raw():
            size += len(chunk)
            if size > max_bytes:
                raise FetchError(f"the answer is over {max_bytes / MIB:g} MiB")
            chunks.append(chunk)
    except httpx.RemoteProtocolError:
        raise FetchError("the answer was cut short") from None
    return b"".join(chunks)
