"""The commands for a GPU host."""

import json
import socket
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from agents.cli import kubernetes
from agents.cli.options import (
    DEFAULT_SERVER,
    Cluster,
    Json,
    NicRules,
    RouterTtft,
    Server,
    state_path,
    uplink_to,
)
from agents.labels import as_name
from twin.errors import InputError
from twin.io.console import require_distinct
from twin.io.terminal import say_json
from twin.specs.roles import ROLES, Role

if TYPE_CHECKING:
    from agents.node.discovery import EngineTarget
    from agents.node.engines import Discover
    from agents.node.host import HostMonitor

RoleChoice = StrEnum("RoleChoice", ROLES)  # type: ignore[misc]
Sysfs = Annotated[Path, Option(help="The folder to read in place of /sys.")]
EngineUrls = Annotated[
    list[str] | None,
    Option(
        "--engine",
        envvar="TWINPATH_ENGINES",
        metavar="[ROLE/NAME=]URL",
        help="The address of an engine's metrics. This may be repeated.",
    ),
]
Dcgm = Annotated[
    str | None, Option(metavar="URL", help="Read the GPUs from this dcgm-exporter, in place of NVML.")
]


def run(
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = None,
    role: Annotated[
        RoleChoice | None,
        Option(
            envvar="TWINPATH_ROLE",
            case_sensitive=False,
            help="The role of this node and its engines. By default it is as declared, or else colocated.",
        ),
    ] = None,
    name: Annotated[
        str | None, Option(envvar="TWINPATH_NAME", help="This node's name. The default is its host name.")
    ] = None,
    nics: NicRules = None,
    engines: EngineUrls = None,
    file_sd: Annotated[
        list[Path] | None, Option(help="Scrape the engines that this Prometheus file_sd file lists.")
    ] = None,
    dns: Annotated[
        list[str] | None,
        Option(metavar="[ROLE=]URL", help="Scrape an engine at every address of this headless service."),
    ] = None,
    router: Annotated[str | None, Option(metavar="URL", help="The address of the router's metrics.")] = None,
    router_ttft: RouterTtft = None,
    dcgm: Dcgm = None,
    sysfs: Sysfs = Path("/sys"),
    host: Annotated[
        bool, Option(help="Report this machine's NICs and GPUs, as well as the engines and the router.")
    ] = True,
    spool: Annotated[
        Path | None,
        Option(
            help="The file that keeps up to 64 MiB of unsent samples. By default it is in your state folder."
        ),
    ] = None,
    selector: kubernetes.Selector = None,
    namespaces: kubernetes.Namespaces = None,
    role_label: kubernetes.RoleLabel = None,
    engine_port: kubernetes.EnginePort = None,
    model: kubernetes.ModelName = None,
    hardware: kubernetes.HardwareName = None,
) -> None:
    """Report this host and its engines to the control plane every second."""
    from agents.node import discovery
    from agents.node.agent import INTERVAL_S, NodeAgent, router_collector
    from agents.node.engines import EngineMonitor
    from agents.node.pods import PodEngines
    from twin.io.http import require_http_url

    if router_ttft and not router:
        raise InputError("--router-ttft needs --router, the address of the router's metrics")
    require_distinct({"--spool": spool}, file_sd or [])
    name = as_name(name or socket.gethostname())
    node_role = cast(Role, role.value) if role else None
    static_targets = [discovery.from_option(url, node_role) for url in engines or ()]
    services = [discovery.from_option(service, node_role) for service in dns or ()]
    # A bad file stops the agent now. Later it would only fail its collector.
    listed_targets = [target for path in file_sd or () for target in discovery.from_file(path, node_role)]
    discovery.require_one_role([*static_targets, *services, *listed_targets])
    discoverers = _discoverers(file_sd or [], services, node_role)
    fleet = kubernetes.pod_fleet(selector, namespaces, role_label, engine_port, node_role, model, hardware)
    agent = NodeAgent(
        host=_host_monitor(name, node_role, sysfs, nics, dcgm) if host else None,
        engines=EngineMonitor(name, static_targets, discoverers, INTERVAL_S),
        router=router_collector(require_http_url(router), router_ttft) if router else None,
        pods=PodEngines(fleet) if fleet else None,
    )
    if spool is None:
        spool = state_path(f"{as_name(cluster or '')}.{name}.spool")
    uplink = uplink_to(server, cluster, name, "node", spool)
    if fleet:
        fleet.start()
    uplink.run_beside(agent.run(uplink))


def sample(
    sysfs: Sysfs = Path("/sys"),
    engines: EngineUrls = None,
    nics: NicRules = None,
    dcgm: Dcgm = None,
    as_json: Json = False,
    selector: kubernetes.Selector = None,
    namespaces: kubernetes.Namespaces = None,
    role_label: kubernetes.RoleLabel = None,
    engine_port: kubernetes.EnginePort = None,
) -> None:
    """Print one reading of this host and its engines. No control plane is needed."""
    from agents.cli.printing import reading_as_json, show_reading
    from agents.collectors.collector import TIMEOUT_S
    from agents.node import discovery
    from agents.node.agent import INTERVAL_S, NodeAgent
    from agents.node.engines import EngineMonitor
    from agents.node.pods import PodEngines

    name = as_name(socket.gethostname())
    targets = [discovery.from_option(url, None) for url in engines or ()]
    discovery.require_one_role(targets)
    fleet = kubernetes.pod_fleet(selector, namespaces, role_label, engine_port)
    if fleet:
        fleet.read_once()
    agent = NodeAgent(
        host=_host_monitor(name, None, sysfs, nics, dcgm),
        engines=EngineMonitor(name, targets, {}, INTERVAL_S),
        pods=PodEngines(fleet) if fleet else None,
    )
    reading = agent.sample(boot_id="once", sequence=1, taken_at=0, wait_s=TIMEOUT_S)
    if as_json:
        say_json(json.dumps(reading_as_json(reading), indent=2))
    else:
        show_reading(reading)


def _discoverers(
    files: list[Path], services: "list[EngineTarget]", role: Role | None
) -> "dict[str, Discover]":
    from agents.node import discovery

    discoverers: dict[str, Discover] = {}
    for number, path in enumerate(files):
        discoverers[f"file-sd-{number}"] = partial(discovery.from_file, path, role)
    for number, service in enumerate(services):
        discoverers[f"dns-{number}"] = partial(discovery.from_dns, service)
    return discoverers


def _host_monitor(
    name: str, role: Role | None, sysfs: Path, nics: list[str] | None, dcgm: str | None
) -> "HostMonitor":
    from agents.node.host import HostMonitor
    from agents.node.nic_roles import NicRule
    from twin.io.http import require_http_url

    if not sysfs.is_dir():
        raise InputError(f"--sysfs {sysfs} is not a folder; give the folder at which /sys is mounted")
    rules = [NicRule.parse(rule) for rule in nics or ()]
    dcgm_url = require_http_url(dcgm) if dcgm else None
    return HostMonitor(name, role, str(sysfs), rules, dcgm_url)
