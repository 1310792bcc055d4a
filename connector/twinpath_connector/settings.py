"""The connector's options, as given in `kv_connector_extra_config`."""

import os
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from twinpath_connector.errors import SetupError

KEY_VARIABLE = "TWINPATH_CONNECTOR_KEY"


_RULE_BY_KIND = {
    "missing": "It must be given",
    "greater_than": "It must be greater than {gt:g}",
    "greater_than_equal": "It must be at least {ge:g}",
    "less_than_equal": "It must be at most {le:g}",
    "string_too_short": "It must not be empty",
    "string_type": "It must be text",
    "string_pattern_mismatch": "It must be a host name or an address, with no spaces",
    **dict.fromkeys(["int_type", "int_parsing", "int_from_float"], "It must be a whole number"),
    **dict.fromkeys(["float_type", "float_parsing", "finite_number"], "It must be a number"),
    **dict.fromkeys(["bool_type", "bool_parsing"], "It must be true or false"),
}
"""These stand for Pydantic's wording. The connector is installed alone, so it cannot use Twinpath's."""


class ConnectorSettings(BaseModel):
    """docs/connector.md describes each option."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    store: str = Field(min_length=1)
    store_gb: float | None = Field(100, gt=0)
    host: str = Field("127.0.0.1", pattern=r"^[\w.:-]+$")
    port: int = Field(7700, ge=1, le=65535)
    buffer_gb: float = Field(4, gt=0)
    devices: str = ""
    depth: int = Field(8, ge=1, le=1024)
    timeout_s: float = Field(5, ge=1, le=600)
    max_wait_s: float = Field(60, ge=1, le=3600)
    layerwise: bool = True
    weights_version: str | None = Field(None, min_length=1)

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise SetupError(" ".join(map(_describe, error.errors()))) from None

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)


def _describe(problem: ErrorDetails) -> str:
    rule = _RULE_BY_KIND.get(problem["type"], "It is not valid")
    reason = rule.format_map(problem.get("ctx", {}))
    if problem["type"] == "extra_forbidden":
        reason = f"It is not an option. The options are {', '.join(ConnectorSettings.model_fields)}"
    option = problem["loc"][0]
    return f"kv_connector_extra_config.{option}: {reason}."


def peer_key(host: str) -> str:
    """Return the key that peers share. An engine on loopback needs none."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if host in ("0.0.0.0", "::"):
        raise SetupError(
            f"Peers cannot dial the host {host}. Give this node's address on the compute network."
        )
    if not key and not is_loopback(host):
        raise SetupError(f"The host {host} lets other machines in, so set {KEY_VARIABLE} on every engine.")
    return key


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
