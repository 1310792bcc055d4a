"""Where the engines are: fixed addresses, a Prometheus file_sd list, or a headless service's DNS name."""

import re
import socket
from pathlib import Path
from typing import NamedTuple, cast

import yaml
from pydantic import RootModel

from twin.errors import InputError, validated
from twin.io.http import require_http_url
from twin.schema import NAME_PATTERN
from twin.specs.roles import ROLES, Role
from twin.specs.sample import Message


class Target(NamedTuple):
    address: str
    role: Role | None
    name: str | None = None
    """Its identity, if it has one that outlives its address."""


class _Group(Message):
    targets: list[str]
    labels: dict[str, str | float] = {}


def fixed(text: str, role: Role | None) -> Target:
    """`URL`, `ROLE=URL`, `NAME=URL` or `ROLE/NAME=URL`."""
    prefix, url = text.split("=", 1) if "=" in text.partition("://")[0] else ("", text)
    words = prefix.split("/") if prefix else []
    if words and words[0] in ROLES:
        role = cast(Role, words.pop(0))
    if words and not re.fullmatch(NAME_PATTERN, "/".join(words)):
        raise InputError(
            f"{text}: write it as [prefill|decode/][NAME=]URL, as in decode/d0=http://10.0.0.5:8000"
        )
    return Target(require_http_url(url), role, words[0] if words else None)


def from_file(path: Path, role: Role | None) -> list[Target]:
    """The labels `role` and `name` are taken up, and Prometheus's own for the scheme and the path."""
    try:
        groups = validated(RootModel[list[_Group]], yaml.load(path.read_bytes(), yaml.CSafeLoader), path).root
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    targets = []
    for group in groups:
        labels = {key: str(value) for key, value in group.labels.items()}
        scheme, suffix = labels.get("__scheme__", "http"), labels.get("__metrics_path__", "")
        side = next((each for each in ROLES if each == labels.get("role", "").lower()), role)
        name = as_name(labels["name"]) if "name" in labels and len(group.targets) == 1 else None
        targets += [
            Target(require_http_url(f"{scheme}://{host}{suffix}"), side, name) for host in group.targets
        ]
    return targets


def from_dns(service: Target) -> list[Target]:
    """One target for each address of its host. A headless service with no ready pod has no such name."""
    found = re.fullmatch(r"(\w+://)(\[.*]|[^:/]+)(.*)", service.address)
    assert found
    try:
        answers = socket.getaddrinfo(found[2].strip("[]"), None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        if error.errno == socket.EAI_NONAME:
            return []
        raise
    # A pod with two address families is still one engine.
    hosts = {str(each[4][0]) for each in answers if each[0] == socket.AF_INET}
    hosts = hosts or {f"[{each[4][0]}]" for each in answers}
    return [Target(found[1] + host + found[3], service.role) for host in sorted(hosts)]


def as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", text).lstrip("._-")[:63] or "unnamed"
