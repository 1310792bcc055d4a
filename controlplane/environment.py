"""This module reads the settings from environment variables. docs/operating.md explains them."""

import logging
import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import parse_qs

import httpx
from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyNetwork, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from controlplane.access.actors import Rank
from twin.errors import InputError, explain
from twin.units import MAX_PORT

MIN_SECRET_KEY_LENGTH = 32
_FIELDS_WITHOUT_PREFIX = ("database_url", "redis_url")
_URL_SCHEMES = {
    "database_url": ("postgresql://", "postgres://"),
    "redis_url": ("redis://", "rediss://"),
}
_BETWEEN_URLS = re.compile(r"\s+|,(?=[A-Za-z0-9]+://)")

# Apprise's log repeats the keys in the URLs that it is given.
logging.getLogger("apprise").propagate = False


def _variable_name(field: str) -> str:
    if field in _FIELDS_WITHOUT_PREFIX:
        return field.upper()
    return f"TWINPATH_{field.upper()}"


def _parse_list(text: str) -> list[str]:
    """Parse `a, b`."""
    return [item.strip() for item in text.split(",") if item.strip()]


def _parse_mapping(text: str) -> dict[str, str]:
    """Parse `a=x, b=y`. A key may itself hold `=`, as an LDAP group's name does."""
    mapping = {}
    for item in _parse_list(text):
        key, _, value = item.rpartition("=")
        mapping[key.strip()] = value.strip()
    return mapping


def _parse_urls(text: str) -> list[str]:
    """Parse URLs with commas or white space between them. A URL may hold commas of its own."""
    urls = [item.strip(",") for item in _BETWEEN_URLS.split(text) if item.strip(",")]
    if len(set(urls)) < len(urls):
        raise ValueError("one URL is given twice")
    return urls


def _parse_http_url(text: str) -> httpx.URL:
    problem = "must begin with https:// or http:// and a host, with any password percent-encoded"
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, ValueError):
        raise ValueError(problem) from None
    has_address = url.scheme in ("http", "https") and url.host and (url.port or 0) <= MAX_PORT
    if not has_address or re.search(r"\s", text):
        raise ValueError(problem)
    return url


def _check_public_url(text: str) -> str:
    url = _parse_http_url(text)
    if url.userinfo or url.raw_path != b"/" or url.fragment:
        raise ValueError("give only the scheme, the host and the port, as in https://twinpath.example")
    return text.rstrip("/")


def _check_webhook_url(text: str) -> str:
    _parse_http_url(text)
    return text


def _check_alertmanager_url(text: str) -> str:
    url = _parse_http_url(text)
    if url.query or url.fragment or "@" in url.path or "," in url.host:
        raise ValueError("give an address with no query, in which any password is percent-encoded")
    return text


def _check_notify_url(text: str) -> str:
    # Apprise is slow to import, so only those who use it wait for it.
    from apprise import Apprise
    from apprise.plugins.pagerduty import NotifyPagerDuty

    service = Apprise.instantiate(text)
    if service is None:
        raise ValueError(
            "Apprise does not take this URL; write one such as slack://TOKEN_A/TOKEN_B/TOKEN_C or "
            "pagerduty://INTEGRATION_KEY@API_KEY"
        )
    is_pagerduty = isinstance(service, NotifyPagerDuty)
    if is_pagerduty and {"action", "dedup", "click"} & set(parse_qs(text.partition("?")[2].lower())):
        raise ValueError("leave out action, dedup and click, which Twinpath sets for each alert")
    return text


AlertmanagerUrl = Annotated[str, AfterValidator(_check_alertmanager_url)]
NotifyUrl = Annotated[str, AfterValidator(_check_notify_url)]


class Environment(BaseSettings):
    """A field's variable is `TWINPATH_` and its name in capitals, but for `DATABASE_URL` and `REDIS_URL`."""

    model_config = SettingsConfigDict(
        alias_generator=_variable_name,
        case_sensitive=True,
        env_ignore_empty=True,  # Compose passes an empty variable for one that is unset.
        validate_default=False,
    )

    home: Path | None = None
    database_url: str = ""
    redis_url: str = ""
    secret_key: str = ""
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_parse_list)] = []
    https: bool = False
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_parse_list)] = []
    sso_user_header: str = ""
    sso_groups_header: str = "X-Forwarded-Groups"
    sso_roles: Annotated[dict[str, Rank], NoDecode, BeforeValidator(_parse_mapping)] = {}
    url: Annotated[str, AfterValidator(_check_public_url)] = ""
    """People reach the dashboard at this address, so alerts link to it."""
    alert_webhook: Annotated[str, AfterValidator(_check_webhook_url)] = ""
    alertmanager_url: Annotated[list[AlertmanagerUrl], NoDecode, BeforeValidator(_parse_urls)] = []
    notify_urls: Annotated[list[NotifyUrl], NoDecode, BeforeValidator(_parse_urls)] = []
    alert_after_s: float = Field(60, ge=0, le=86400)
    heartbeat: Path | None = None
    """A worker or the clock touches this file while it works, for a health check to look at."""

    @classmethod
    def read(cls) -> Self:
        """Read the process's environment. No error repeats a URL or a key, which may hold a secret."""
        try:
            return cls()
        except ValidationError as error:
            raise InputError(explain(error)) from None

    @model_validator(mode="after")
    def _urls_have_known_schemes(self) -> Self:
        for field, schemes in _URL_SCHEMES.items():
            url = getattr(self, field)
            if url and not url.startswith(schemes):
                raise ValueError(f"{_variable_name(field)} must begin with {' or '.join(schemes)}")
        return self

    @model_validator(mode="after")
    def _production_is_safe(self) -> Self:
        is_safe = len(self.secret_key) >= MIN_SECRET_KEY_LENGTH and self.allowed_hosts
        if self.database_url and not is_safe:
            raise ValueError(
                "with DATABASE_URL this is production, which needs "
                f"TWINPATH_SECRET_KEY ({MIN_SECRET_KEY_LENGTH} or more random characters) and "
                "TWINPATH_ALLOWED_HOSTS (the host names by which it is reached)"
            )
        return self

    @model_validator(mode="after")
    def _alerts_can_link(self) -> Self:
        """Require the public address in production. `twinpath up` knows its own."""
        if self.database_url and (self.alertmanager_url or self.notify_urls) and not self.url:
            raise ValueError(
                "alerts link to their incidents, so TWINPATH_ALERTMANAGER_URL and TWINPATH_NOTIFY_URLS need "
                "TWINPATH_URL (the address at which people open Twinpath)"
            )
        return self

    @model_validator(mode="after")
    def _single_sign_on_is_complete(self) -> Self:
        if self.sso_user_header and not (self.trusted_proxies and self.sso_roles):
            raise ValueError("single sign-on needs TWINPATH_TRUSTED_PROXIES and TWINPATH_SSO_ROLES")
        return self
