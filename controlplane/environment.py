"""This module reads the settings from environment variables. docs/operating.md explains them."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, IPvAnyNetwork, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from controlplane.access.actors import Rank
from twin.errors import InputError, explain

MIN_SECRET_KEY_LENGTH = 32
_FIELDS_WITHOUT_PREFIX = ("database_url", "redis_url")
_URL_SCHEMES = {
    "database_url": ("postgresql://", "postgres://"),
    "redis_url": ("redis://", "rediss://"),
    "alert_webhook": ("https://", "http://"),
}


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
    alert_webhook: str = ""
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
    def _single_sign_on_is_complete(self) -> Self:
        if self.sso_user_header and not (self.trusted_proxies and self.sso_roles):
            raise ValueError("single sign-on needs TWINPATH_TRUSTED_PROXIES and TWINPATH_SSO_ROLES")
        return self
