"""What the environment may set. Each field is `TWINPATH_` and its name in capitals, but for the two URLs."""

import os
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, IPvAnyNetwork, model_validator

from controlplane.access.actors import Rank
from twin.errors import validated

SHORTEST_KEY = 32


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _pairs(text: str) -> dict[str, str]:
    return {item.rpartition("=")[0].strip(): item.rpartition("=")[2].strip() for item in _items(text)}


def _variable(field: str) -> str:
    return field.upper() if field in ("database_url", "redis_url") else f"TWINPATH_{field.upper()}"


class Environment(BaseModel):
    model_config = ConfigDict(alias_generator=_variable)

    database_url: str = ""
    redis_url: str = ""
    secret_key: str = ""
    allowed_hosts: Annotated[list[str], BeforeValidator(_items)] = []
    https: bool = False
    trusted_proxies: Annotated[list[IPvAnyNetwork], BeforeValidator(_items)] = []
    sso_user_header: str = ""
    sso_groups_header: str = "X-Forwarded-Groups"
    sso_roles: Annotated[dict[str, Rank], BeforeValidator(_pairs)] = {}
    alert_webhook: str = ""
    alert_after_s: float = Field(60, ge=0, le=86400)

    @classmethod
    def read(cls) -> Self:
        """An empty variable is as good as none, since that is what compose passes for one that is unset."""
        return validated(cls, {name: text for name, text in os.environ.items() if text})

    @model_validator(mode="after")
    def _safe_to_run(self) -> Self:
        """No message here repeats a value, which may hold a password."""
        for field, schemes in (
            ("database_url", ("postgresql://", "postgres://")),
            ("redis_url", ("redis://", "rediss://")),
            ("alert_webhook", ("https://", "http://")),
        ):
            if (url := getattr(self, field)) and not url.startswith(schemes):
                raise ValueError(f"{_variable(field)} must begin with {' or '.join(schemes)}")
        if self.database_url and (len(self.secret_key) < SHORTEST_KEY or not self.allowed_hosts):
            raise ValueError(
                f"with DATABASE_URL this is production, which needs TWINPATH_SECRET_KEY ({SHORTEST_KEY} "
                "or more random characters) and TWINPATH_ALLOWED_HOSTS (the names by which it is reached)"
            )
        if self.sso_user_header and not (self.trusted_proxies and self.sso_roles):
            raise ValueError("single sign-on needs TWINPATH_TRUSTED_PROXIES and TWINPATH_SSO_ROLES")
        return self
