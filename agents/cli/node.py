"""The commands for a GPU host."""

import json
import socket
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from agents.cli.options import DEFAULT_SERVER, Cluster, Json, NicRules, RouterTtft, Server, uplink_to
from twin.errors import InputError

if TYPE_CHECKING:
    from agents.node.host import Host
    from twin.specs.roles import Role

Sysfs = Annotated[Path, Option(help="The folder that stands for /sys.")]
EngineUrls = Annotated[
    list[str] | None,
    Option("--engine", envvar="TWINPATH_ENGINES", metavar="[ROLE/NAME=]URL", help="An engine's metrics."),
]
Dcgm = Annotated[str | None, Option(metavar="URL", help="Read GPUs from dcgm-exporter, in place of NVML.")]


class Side(StrEnum):
    prefill = "prefill"
    decode = "decode"


def run(
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = None,
    role: Annotated[Side | None, Option(envvar="TWINPATH_ROLE", help="Of the node and its engines.")] = None,
    name: Annotated[str | None, Option(envvar="TWINPATH_NAME", help="By default the host's.")] = None,
    nics: NicRules = None,
    engines: EngineUrls = None,
    file_sd: Annotated[
        list[Path] | None, Option(help="Follow the engines in a Prometheus file_sd list.")
    ] = None,
    dns: Annotated[
        list[str] | None, Option(metavar="[ROLE=]URL", help="Follow every address of a headless service.")
    ] = None,
    router: Annotated[str | None, Option(metavar="URL", help="The router's metrics.")] = None,
    router_ttft: RouterTtft = None,
    dcgm: Dcgm = None,
    sysfs: Sysfs = Path("/sys"),
    host: Annotated[bool, Option(help="Report this machine; without, only engines and the router.")] = True,
    spool: Annotated[Path | None, Option(help="Keeps up to 64 MiB of unsent samples.")] = None,
) -> None:
    """Report this host and its engines every second."""
    from platformdirs import user_state_path

    from agents.node import discovery
    from agents.node.agent import INTERVAL_S, NodeAgent, router_collector
    from agents.node.engines import Engines
    from twin.io.http import require_http_url

    if bool(router) != bool(router_ttft):
        raise InputError("--router and --router-ttft go together")
    name, side = discovery.as_name(name or socket.gethostname()), cast("Role | None", role and role.value)
    finders: dict[str, Callable[[], list[discovery.Target]]] = {}
    for number, path in enumerate(file_sd or ()):
        finders[f"file-sd-{number}"] = partial(discovery.from_file, path, side)
        finders[f"file-sd-{number}"]()  # a mistake is told now, and later only reported
    for number, service in enumerate(dns or ()):
        finders[f"dns-{number}"] = partial(discovery.from_dns, discovery.fixed(service, side))
    agent = NodeAgent(
        _host(name, side, sysfs, nics, dcgm) if host else None,
        Engines(name, [discovery.fixed(url, side) for url in engines or ()], finders, INTERVAL_S),
        router_collector(require_http_url(router), router_ttft) if router and router_ttft else None,
    )
    spool = spool or user_state_path("twinpath-agent") / f"{discovery.as_name(cluster or '')}.{name}.spool"
    uplink = uplink_to(server, cluster, name, "node", spool)
    uplink.run_beside(agent.run(uplink))


def sample(
    sysfs: Sysfs = Path("/sys"),
    engines: EngineUrls = None,
    nics: NicRules = None,
    dcgm: Dcgm = None,
    as_json: Json = False,
) -> None:
    """Take one reading, with no server."""
    from agents.cli.printing import reading, show_reading
    from agents.collectors.timed import LIMIT_S
    from agents.node import discovery
    from agents.node.agent import INTERVAL_S, NodeAgent
    from agents.node.engines import Engines

    name, targets = (
        discovery.as_name(socket.gethostname()),
        [discovery.fixed(url, None) for url in engines or ()],
    )
    agent = NodeAgent(_host(name, None, sysfs, nics, dcgm), Engines(name, targets, {}, INTERVAL_S))
    taken = agent.sample("once", 1, 0, LIMIT_S)
    if as_json:
        print(json.dumps(reading(taken), indent=2))
    else:
        show_reading(taken)


def _host(name: str, role: "Role | None", sysfs: Path, nics: list[str] | None, dcgm: str | None) -> "Host":
    from agents.node.host import Host
    from agents.node.nic_roles import NicRule
    from twin.io.http import require_http_url

    if not sysfs.is_dir():
        raise InputError(f"--sysfs {sysfs} is not a folder; it stands for /sys")
    return Host(
        name, role, str(sysfs), [NicRule.parse(rule) for rule in nics or ()], dcgm and require_http_url(dcgm)
    )
