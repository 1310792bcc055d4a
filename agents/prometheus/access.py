"""The credentials, headers and CA with which a Prometheus is reached. No message here shows a secret."""

import re
import ssl
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

from twin.errors import InputError
from twin.io.http import require_http_url

TOKEN = "TWINPATH_PROMETHEUS_TOKEN"
USER = "TWINPATH_PROMETHEUS_USER"
PASSWORD = "TWINPATH_PROMETHEUS_PASSWORD"
HEADERS = "TWINPATH_PROMETHEUS_HEADERS"
_WITH_LOGIN = re.compile(r"(?P<scheme>https?://)(?P<login>.*)@(?P<rest>[^@]*)", re.DOTALL)
_HEADER = re.compile(r"(?P<name>[\w!#$%&'*+.^`|~-]+):[ \t]*(?P<value>[!-~][ -~]*)", re.ASCII)
_SET_BY_CLIENT = ("accept-encoding", "connection", "content-length", "content-type", "transfer-encoding")


class Login(NamedTuple):
    user: str
    password: str


class Address(NamedTuple):
    url: str
    """The URL has no user or password, so it may be shown."""
    login: Login | None


class _Header(NamedTuple):
    name: str
    value: str
    given_in: str
    secrets: tuple[str, ...] = ()


def split_address(text: str) -> Address:
    """Take the user and the password out of an address such as `https://user:password@host/prefix`."""
    login = None
    if match := _WITH_LOGIN.fullmatch(text):
        if re.search("[/?#]", match["login"]):
            raise InputError(
                "Prometheus's address has a /, ? or # before its @; write those as %2F, %3F and %23, "
                f"or use {USER} and {PASSWORD}"
            )
        user, _, password = match["login"].partition(":")
        login = Login(unquote(user), unquote(password))
        text = match["scheme"] + match["rest"]
    if re.search("[?#]", text):
        raise InputError("Prometheus's address has a ? or a #; give only its host and any path prefix")
    return Address(require_http_url(text), login)


@dataclass(frozen=True)
class Access:
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    tls: ssl.SSLContext | None = None
    credentials_from: str | None = None
    """The Authorization header comes from this setting."""
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def of(
        cls, address: Address, options: list[str], ca_file: Path | None, environment: Mapping[str, str]
    ) -> Self:
        """Return the access that the settings describe. `options` are the values of `--header`."""
        headers: dict[str, _Header] = {}
        for header in [*_credentials(address, environment), *_extra_headers(options, environment)]:
            if other := headers.get(header.name.lower()):
                raise InputError(
                    f"the header {header.name} is set both by {other.given_in} and by {header.given_in}; "
                    "keep only one"
                )
            headers[header.name.lower()] = header
        authorization = headers.get("authorization")
        return cls(
            headers={header.name: header.value for header in headers.values()},
            tls=_trusting(ca_file, address.url) if ca_file else None,
            credentials_from=authorization.given_in if authorization else None,
            secrets=tuple(secret for header in headers.values() for secret in header.secrets if secret),
        )

    def advice(self) -> str:
        """Say what to try after a 401 or a 403."""
        tenant = "a tenant, as Mimir needs, with --header 'X-Scope-OrgID: NAME'"
        if self.credentials_from:
            return f"check {self.credentials_from}, or name {tenant}"
        return f"set {USER} and {PASSWORD}, or {TOKEN}, or name {tenant}"

    def without_secrets(self, text: str) -> str:
        """Return a server's words without any secret that they repeat."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def _credentials(address: Address, environment: Mapping[str, str]) -> list[_Header]:
    """Return an Authorization header for each setting that gives one."""
    headers = []
    if token := environment.get(TOKEN, "").strip():
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{TOKEN} holds a character that an HTTP header cannot carry")
        headers.append(_Header("Authorization", f"Bearer {token}", TOKEN, (token,)))
    user = environment.get(USER, "").strip()
    password = environment.get(PASSWORD, "").rstrip("\r\n")  # A password may end in a space.
    if user and not password:
        raise InputError(f"{USER} is set, so set {PASSWORD} too")
    if user:
        headers.append(_basic_auth(Login(user, password), f"{USER} and {PASSWORD}"))
    if address.login and password and not (user or address.login.password):
        headers.append(_basic_auth(Login(address.login.user, password), f"the address's user and {PASSWORD}"))
    elif password and not user:
        raise InputError(f"{PASSWORD} is set, so set {USER} too, and put no password in the address")
    elif address.login:
        headers.append(_basic_auth(address.login, "the user and password in the address"))
    return headers


def _basic_auth(login: Login, given_in: str) -> _Header:
    if ":" in login.user:
        raise InputError(f"check {given_in}: basic auth allows no colon in the user's name")
    encoded = b64encode(f"{login.user}:{login.password}".encode(errors="surrogateescape")).decode()
    return _Header("Authorization", f"Basic {encoded}", given_in, (login.password, encoded))


def _extra_headers(options: list[str], environment: Mapping[str, str]) -> list[_Header]:
    headers = [_parse_header(text, f"--header number {number}") for number, text in enumerate(options, 1)]
    for number, line in enumerate(environment.get(HEADERS, "").splitlines(), 1):
        if line.strip():
            header = _parse_header(line, f"line {number} of {HEADERS}")
            # In a value such as `Bearer TOKEN`, the secret is the last word.
            headers.append(header._replace(secrets=(header.value, header.value.split()[-1])))
    return headers


def _parse_header(text: str, given_in: str) -> _Header:
    match = _HEADER.fullmatch(text.strip())
    if not match:
        raise InputError(f"{given_in} is not a header; write it as 'Name: value', on one line of ASCII")
    if match["name"].lower() in _SET_BY_CLIENT:
        raise InputError(f"{given_in} sets {match['name']}, which the agent sets itself; leave it out")
    return _Header(match["name"], match["value"], given_in)


def _trusting(ca_file: Path, url: str) -> ssl.SSLContext:
    if not url.startswith("https://"):
        raise InputError(f"--ca-file has no effect on {url}; use an https:// address, or leave it out")
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise InputError(f"--ca-file {ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise InputError(f"--ca-file {ca_file}: {error.strerror}") from None
