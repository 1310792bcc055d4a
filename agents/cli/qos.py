"""The command that prints the fabric's settings."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from agents.cli.options import DEFAULT_SERVER, Cluster, Json, Server, Settings
from twin.errors import validated

if TYPE_CHECKING:
    from twin.fabric.settings import Qos
    from twin.specs.policy import Policy

API_TIMEOUT_S = 10
TITLES = {
    "opensm": "InfiniBand: add to opensm.conf, and restart OpenSM",
    "roce": "RoCE: run for each compute NIC at every boot, and give the switches the same",
    "env": "The engines' environment",
}


class QosPart(StrEnum):
    opensm = "opensm"
    roce = "roce"
    env = "env"


def qos(
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = None,
    settings: Settings = None,
    netdev: Annotated[str, Option(help="The interface to name in the RoCE commands.")] = "eth0",
    only: Annotated[QosPart | None, Option(help="Print only this part.")] = None,
    check: Annotated[
        Path | None, Option(help="Compare this opensm.conf with the settings, and exit with 1 if it differs.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the fabric settings that keep KV traffic from delaying collectives.

    They follow the cluster's policy. With no cluster, they are the paper's.
    """
    from twin.fabric.settings import qos_of
    from twin.io.text import parse_setting
    from twin.specs.policy import Policy

    overrides = {key.removeprefix("policy."): value for key, value in map(parse_setting, settings or ())}
    policy = _fetch_policy(server, cluster) if cluster else Policy()
    fabric = qos_of(validated(Policy, policy.model_dump() | overrides), netdev)
    if check:
        _check_opensm(check, fabric, as_json)
    elif as_json:
        print(fabric.model_dump_json(indent=2))
    elif only:
        print(fabric.texts()[only])
    else:
        _print_all(fabric)


def _fetch_policy(server: str, cluster: str) -> "Policy":
    from twin.io.api import ApiClient, cluster_route
    from twin.io.http import MIB
    from twin.specs.policy import Policy
    from twin.specs.sample import Message

    class QosReply(Message):
        isolation: Policy

    api = ApiClient(server, timeout_s=API_TIMEOUT_S, max_bytes=MIB)
    return api.get(f"{cluster_route(cluster)}/qos", QosReply).isolation


def _check_opensm(path: Path, fabric: "Qos", as_json: bool) -> None:
    from twin.fabric import opensm

    differences = opensm.differences(path, fabric.opensm)
    if as_json:
        print(json.dumps({"differences": differences}))
    elif differences:
        print("\n".join(differences))
    else:
        print(f"{path} agrees.")
    if differences:
        raise Exit(1)


def _print_all(fabric: "Qos") -> None:
    for lane in fabric.lanes:
        print(f"# Lane {lane.lane} ({lane.carries}) is guaranteed {lane.guaranteed_share:.3%} of a link.")
    for note in fabric.notes:
        print(f"# {note}")
    for part, text in fabric.texts().items():
        print(f"\n# {TITLES[part]}\n{text}")
