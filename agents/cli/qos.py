"""The command that prints the fabric's settings."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from agents.cli.options import DEFAULT_SERVER, Cluster, Json, Server, Settings
from twin.errors import validated

if TYPE_CHECKING:
    from twin.specs.policy import Policy

TITLES = {
    "opensm": "InfiniBand: add to opensm.conf, and restart OpenSM",
    "roce": "RoCE: run for each compute NIC at every boot, and give the switches the same",
    "env": "The engines' environment",
}


class Part(StrEnum):
    opensm = "opensm"
    roce = "roce"
    env = "env"


def qos(
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = None,
    settings: Settings = None,
    netdev: Annotated[str, Option(help="The interface in the RoCE commands.")] = "eth0",
    only: Annotated[Part | None, Option(help="Print this part alone.")] = None,
    check: Annotated[Path | None, Option(help="Compare an opensm.conf, and exit 1 if it differs.")] = None,
    as_json: Json = False,
) -> None:
    """Print the settings that keep KV from delaying collectives: a cluster's, or else the paper's."""
    from twin.fabric.opensm import differences
    from twin.fabric.settings import qos_of
    from twin.io.text import parse_setting
    from twin.specs.policy import Policy

    changed = {key.removeprefix("policy."): value for key, value in map(parse_setting, settings or ())}
    policy = _policy_of(server, cluster) if cluster else Policy()
    found = qos_of(validated(Policy, policy.model_dump() | changed), netdev)
    if check:
        wrong = differences(check, found.opensm)
        print(json.dumps({"differences": wrong}) if as_json else "\n".join(wrong) or f"{check} agrees.")
        raise Exit(bool(wrong))
    if as_json or only:
        print(found.texts()[only] if only and not as_json else found.model_dump_json(indent=2))
        return
    for lane in found.lanes:
        print(f"# Lane {lane.lane} ({lane.carries}) is guaranteed {lane.guaranteed_share:.3%} of a link.")
    for note in found.notes:
        print(f"# {note}")
    for part, text in found.texts().items():
        print(f"\n# {TITLES[part]}\n{text}")


def _policy_of(server: str, cluster: str) -> "Policy":
    from twin.io.api import ApiClient, cluster_route
    from twin.io.http import MIB
    from twin.specs.policy import Policy
    from twin.specs.sample import Message

    class QosReply(Message):
        isolation: Policy

    api = ApiClient(server, timeout_s=10, max_bytes=MIB)
    return api.get(f"{cluster_route(cluster)}/qos", QosReply).isolation
