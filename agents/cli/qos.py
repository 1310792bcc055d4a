"""The command that prints the fabric's settings."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from agents.cli.node import Sysfs
from agents.cli.options import DEFAULT_SERVER, Cluster, Json, Server, Settings
from twin.errors import validated
from twin.io.terminal import printable_lines, say, say_json, warn
from twin.units import MIB

if TYPE_CHECKING:
    from twin.fabric.settings import Qos
    from twin.specs.policy import Policy

API_TIMEOUT_S = 10
DEFAULT_INTERFACE = "eth0"
AGAINST_DEFAULTS = (
    "This checks against the paper's defaults. Give --cluster to check against a cluster's values."
)
NO_INTERFACE = (
    f"No RoCE compute interface is found here, so the commands name {DEFAULT_INTERFACE}; give --netdev."
)
TITLES = {
    "opensm": "InfiniBand: add to opensm.conf, and restart OpenSM",
    "roce": "RoCE: run at every boot, and give the switches the same",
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
    netdev: Annotated[
        list[str] | None,
        Option(
            help="An interface to name in the RoCE commands. This may be repeated. "
            "By default they are this host's compute interfaces."
        ),
    ] = None,
    only: Annotated[QosPart | None, Option(help="Print only this part.")] = None,
    check: Annotated[
        Path | None, Option(help="Compare this opensm.conf with the settings, and exit with 1 if it differs.")
    ] = None,
    as_json: Json = False,
    sysfs: Sysfs = Path("/sys"),
) -> None:
    """Print the fabric settings that keep KV traffic from delaying collectives.

    They follow the cluster's policy. With no cluster, they are the paper's.
    """
    from twin.fabric.settings import qos_of, roce_script
    from twin.io.text import parse_setting
    from twin.specs.policy import Policy

    overrides = {key.removeprefix("policy."): value for key, value in map(parse_setting, settings or ())}
    policy = _fetch_policy(server, cluster) if cluster else Policy()
    policy = validated(Policy, policy.model_dump() | overrides)
    fabric = qos_of(policy)
    if check:
        if not (cluster or overrides):
            warn(AGAINST_DEFAULTS)
        _check_opensm(check, fabric, as_json)
        return

    interfaces = netdev or _compute_interfaces(sysfs)
    if not interfaces and only in (None, QosPart.roce):
        warn(NO_INTERFACE)
    commands = roce_script(policy, interfaces or [DEFAULT_INTERFACE]).splitlines()
    fabric = fabric.model_copy(update={"roce": commands})
    if as_json:
        say_json(fabric.model_dump_json(indent=2))
    elif only:
        print(printable_lines(fabric.texts()[only]))
    else:
        _print_all(fabric)


def _compute_interfaces(sysfs: Path) -> list[str]:
    from agents.collectors.collector import TIMEOUT_S, read_together
    from agents.node.host import HostMonitor
    from twin.fabric.interfaces import compute_interfaces

    host = HostMonitor("this-host", role=None, sysfs=str(sysfs), rules=[], dcgm_url=None)
    read_together(list(host.collectors.values()), TIMEOUT_S)
    return compute_interfaces(host.sample())


def _fetch_policy(server: str, cluster: str) -> "Policy":
    from twin.io.api import ApiClient, cluster_route
    from twin.schema import Message
    from twin.specs.policy import Policy

    class QosReply(Message):
        isolation: Policy

    api = ApiClient(server, timeout_s=API_TIMEOUT_S, max_bytes=MIB)
    return api.get(f"{cluster_route(cluster)}/qos", QosReply).isolation


def _check_opensm(path: Path, fabric: "Qos", as_json: bool) -> None:
    from twin.fabric import opensm

    differences = opensm.differences(path, fabric.opensm)
    if as_json:
        say_json(json.dumps({"differences": differences}))
    elif differences:
        for difference in differences:
            say(difference)
    else:
        say(f"{path} agrees.")
    if differences:
        raise Exit(1)


def _print_all(fabric: "Qos") -> None:
    for lane in fabric.lanes:
        say(f"# Lane {lane.lane} ({lane.carries}) is guaranteed {lane.guaranteed_share:.3%} of a link.")
    for note in fabric.notes:
        say(f"# {note}")
    for part, text in fabric.texts().items():
        print(printable_lines(f"\n# {TITLES[part]}\n{text}"))
