"""Finds the engines: at static addresses, in a Prometheus file_sd list, or behind a headless service."""

import logging
import re
import socket
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

from pydantic import RootModel

from agents.labels import ROLE_BY_LABEL, as_name
from twin.errors import InputError, validated
from twin.io.http import require_http_url
from twin.io.yaml_documents import load_yaml
from twin.schema import NAME_PATTERN, Message
from twin.specs.roles import ROLES, Role

log = logging.getLogger(__name__)
_URL_PARTS = re.compile(r"(?P<scheme>\w+://)(?P<host>\[.*]|[^:/]+)(?P<rest>.*)")


class EngineTarget(NamedTuple):
    address: str
    role: Role | None
    name: str | None = None
    """A name outlives the instance's address. An instance with no name is given a number."""


class _TargetGroup(Message):
    targets: list[str]
    labels: dict[str, str | float] = {}


def from_option(text: str, role: Role | None) -> EngineTarget:
    """Parse `URL`, `ROLE=URL`, `NAME=URL` or `ROLE/NAME=URL`. The text's own role overrides `role`."""
    before_scheme, _, _ = text.partition("://")
    if "=" not in before_scheme:
        return EngineTarget(require_http_url(text), role)
    prefix, url = text.split("=", 1)
    words = prefix.split("/") if prefix else []
    if words and words[0] in ROLES:
        role = cast(Role, words.pop(0))
    name = "/".join(words) if words else None
    if name is not None and not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            f"{text}: write it as [{'|'.join(ROLES)}/][NAME=]URL, as in decode/d0=http://10.0.0.5:8000"
        )
    return EngineTarget(require_http_url(url), role, name)


def from_file(path: Path, role: Role | None) -> list[EngineTarget]:
    """Read a file_sd list. It may have the labels `role`, `name`, `__scheme__` and `__metrics_path__`."""
    try:
        document = load_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    groups = validated(RootModel[list[_TargetGroup]], document, path).root
    return [target for group in groups for target in _targets_of(group, role)]


def from_dns(service: EngineTarget) -> list[EngineTarget]:
    """Return a target for each address of the service's host."""
    url = _URL_PARTS.fullmatch(service.address)
    assert url
    hosts = _resolve(url["host"].strip("[]"))
    return [EngineTarget(url["scheme"] + host + url["rest"], service.role) for host in sorted(hosts)]


def role_conflicts(targets: Iterable[EngineTarget]) -> dict[str, str]:
    """Return a description of each address that is listed with more than one role."""
    roles_by_address = defaultdict[str, set[Role]](set)
    for target in targets:
        if target.role:
            roles_by_address[target.address].add(target.role)
    return {
        address: f"{address} is listed as {' and as '.join(role for role in ROLES if role in roles)}"
        for address, roles in roles_by_address.items()
        if len(roles) > 1
    }


def require_one_role(targets: Iterable[EngineTarget]) -> None:
    for conflict in role_conflicts(targets).values():
        raise InputError(f"{conflict}; list it once, as colocated if it both prefills and decodes")


def _targets_of(group: _TargetGroup, role: Role | None) -> list[EngineTarget]:
    labels = {key: str(value) for key, value in group.labels.items()}
    scheme = labels.get("__scheme__", "http")
    metrics_path = labels.get("__metrics_path__", "")
    if label := labels.get("role"):
        role = _role_of_label(label) or role
    name = as_name(labels["name"]) if "name" in labels and len(group.targets) == 1 else None
    urls = [require_http_url(f"{scheme}://{host}{metrics_path}") for host in group.targets]
    return [EngineTarget(url, role, name) for url in urls]


@lru_cache(maxsize=256)
def _role_of_label(label: str) -> Role | None:
    """A list is read every second, so the cache keeps the warning from being repeated."""
    role = ROLE_BY_LABEL.get(label.lower())
    if role is None:
        log.warning("the file_sd label role=%s is ignored, since it is not %s", label, " or ".join(ROLES))
    return role


def _resolve(host: str) -> set[str]:
    """Return the host's addresses as a URL writes them."""
    try:
        answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        if error.errno == socket.EAI_NONAME:
            return set()  # A headless service with no ready pod has no name.
        raise
    ipv4 = set()
    ipv6 = set()
    for family, _, _, _, (address, *_) in answers:
        if family == socket.AF_INET:
            ipv4.add(str(address))
        else:
            ipv6.add(f"[{address}]")
    # A pod that has an address of each family is still one engine.
    return ipv4 or ipv6
