"""The command that reads a fleet from Prometheus."""

import os
import re
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from agents.cli.options import (
    DEFAULT_SERVER,
    Cluster,
    Json,
    NicRules,
    RouterTtft,
    Server,
    uplink_to,
)
from twin.errors import InputError
from twin.io.terminal import say_json
from twin.specs.roles import DISAGGREGATED_ROLES, ROLES, Role

if TYPE_CHECKING:
    from agents.prometheus.target import RoleSelector

MAX_BACKFILL_S = 3 * 24 * 3600
Selectors = Annotated[
    list[str] | None,
    Option(
        metavar="SELECTOR",
        help="The labels of this pool's engines and nodes. This may be repeated. The default is role=ROLE.",
    ),
]


def prometheus(
    url: Annotated[
        str,
        Argument(
            help="Prometheus's address, with any path prefix. Put a bearer token in "
            "TWINPATH_PROMETHEUS_TOKEN, or set TWINPATH_PROMETHEUS_USER and TWINPATH_PROMETHEUS_PASSWORD."
        ),
    ],
    prefill: Selectors = None,
    decode: Selectors = None,
    colocated: Selectors = None,
    nics: NicRules = None,
    router_ttft: RouterTtft = None,
    router: Annotated[str | None, Option(metavar="SELECTOR", help="The labels of the router.")] = None,
    node_label: Annotated[
        str, Option(help="The label that names a node. A node that lacks it is named by its address.")
    ] = "node",
    name_label: Annotated[
        str | None, Option(help="The label that names an instance. An instance that lacks it is numbered.")
    ] = None,
    once: Annotated[
        bool, Option("--once", help="Print the fleet's bottleneck and exit. No control plane is needed.")
    ] = False,
    as_json: Json = False,
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = None,
    name: Annotated[str, Option(help="This source's name on the control plane.")] = "prometheus",
    step_s: Annotated[int, Option("--step", min=1, max=60, help="The seconds between samples.")] = 15,
    backfill_s: Annotated[
        int, Option("--backfill", min=0, max=MAX_BACKFILL_S, help="The seconds of history to send first.")
    ] = 3600,
    headers: Annotated[
        list[str] | None,
        Option(
            "--header",
            metavar="'NAME: VALUE'",
            help="A header for each query, such as Mimir's X-Scope-OrgID. This may be repeated. "
            "Put secret ones in TWINPATH_PROMETHEUS_HEADERS, one a line.",
        ),
    ] = None,
    ca_file: Annotated[
        Path | None, Option(help="A PEM file with the CA that signed Prometheus's certificate.")
    ] = None,
) -> None:
    """Read a fleet from the Prometheus that it already has."""
    from agents.labels import as_name
    from agents.node.nic_roles import NicRule
    from agents.prometheus.access import Access, split_address
    from agents.prometheus.client import PrometheusClient, parse_selector
    from agents.prometheus.source import PrometheusSource, diagnose_once
    from agents.prometheus.target import SourceConfig

    if router_ttft and not re.fullmatch(r"[\w:]+", router_ttft):
        raise InputError(
            f"--router-ttft {router_ttft}: give a metric's name alone, and its labels with --router"
        )
    config = SourceConfig(
        selectors=_role_selectors({"prefill": prefill, "decode": decode, "colocated": colocated}),
        nic_rules=[NicRule.parse(rule) for rule in nics or ()],
        node_label=node_label,
        name_label=name_label,
        router_histogram=router_ttft,
        router_selector=None if router is None else parse_selector(router),
    )
    address = split_address(url)
    client = PrometheusClient(address.url, access=Access.of(address, headers or [], ca_file, os.environ))
    name = as_name(name)
    if not once:
        uplink = uplink_to(server, cluster, name, "prometheus")
        source = PrometheusSource(client, config, name, step_s, backfill_s)
        uplink.run_beside(source.run(uplink))
    elif as_json:
        say_json(diagnose_once(client, config, name).model_dump_json(indent=2))
    else:
        from agents.cli.printing import show_status

        show_status(diagnose_once(client, config, name))


def _role_selectors(options: dict[Role, list[str] | None]) -> "list[RoleSelector]":
    """Return the selectors that were given, and the defaults of the pools that the options leave open."""
    from agents.prometheus.client import parse_selector
    from agents.prometheus.target import RoleSelector, overlap_error

    roles = [role for role in ROLES if options[role]]
    if not roles:
        roles = list(ROLES)
    elif any(role in DISAGGREGATED_ROLES for role in roles):
        roles = list(dict.fromkeys([*DISAGGREGATED_ROLES, *roles]))
    selectors = [
        RoleSelector(role, parse_selector(selector))
        for role in roles
        for selector in options[role] or [_default_selector(role)]
    ]
    for one, other in combinations(selectors, 2):
        if one.role != other.role and one.matchers == other.matchers:
            raise overlap_error(one, other, "the same series")
    return selectors


def _default_selector(role: Role) -> str:
    from agents.labels import ROLE_BY_LABEL

    labels = [label for label, its_role in ROLE_BY_LABEL.items() if its_role == role]
    return f"role=~{'|'.join(labels)}" if len(labels) > 1 else f"role={role}"
