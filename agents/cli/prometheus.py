import os
import re
from typing import Annotated

from typer import Argument, Option

from agents.cli.options import DEFAULT_SERVER, Cluster, Json, NicRules, RouterTtft, Server, uplink_to
from twin.errors import InputError

Selectors = Annotated[
    list[str] | None,
    Option(
        metavar="SELECTOR", help="Labels of that side's engines and nodes; may repeat. By default role=SIDE."
    ),
]


def prometheus(
    url: Annotated[str, Argument(help="Its bearer token, if any, is TWINPATH_PROMETHEUS_TOKEN.")],
    prefill: Selectors = None,
    decode: Selectors = None,
    nics: NicRules = None,
    router_ttft: RouterTtft = None,
    router: Annotated[str, Option(metavar="SELECTOR", help="Labels of the router.")] = 'job=~".*"',
    node_label: Annotated[str, Option(help="Names a node; failing that, its address does.")] = "node",
    name_label: Annotated[str | None, Option(help="Names an instance; failing that, it is numbered.")] = None,
    once: Annotated[bool, Option("--once", help="Print the fleet's bottleneck, with no server.")] = False,
    as_json: Json = False,
    server: Server = DEFAULT_SERVER,
    cluster: Cluster = None,
    name: Annotated[str, Option(help="Of this source.")] = "prometheus",
    step_s: Annotated[int, Option("--step", min=1, max=60, help="Seconds; best the scrape interval.")] = 15,
    backfill_s: Annotated[int, Option("--backfill", min=0, max=259_200, help="Seconds of the past.")] = 3600,
) -> None:
    """Read a fleet from the Prometheus that it already has."""
    from agents.node.discovery import as_name
    from agents.node.nic_roles import NicRule
    from agents.prometheus.client import Prometheus, matchers
    from agents.prometheus.fleet import Fleet
    from agents.prometheus.source import diagnose_once, report
    from agents.prometheus.target import Mapping
    from twin.specs.roles import ROLES

    if router_ttft and not re.fullmatch(r"[\w:]+", router_ttft):
        raise InputError(
            f"--router-ttft {router_ttft}: give a metric's name alone, and its labels with --router"
        )
    sides = zip(ROLES, (prefill, decode), strict=True)
    selectors = [(role, matchers(each)) for role, given in sides for each in given or [f"role={role}"]]
    rules = [NicRule.parse(rule) for rule in nics or ()]
    mapping = Mapping(selectors, rules, node_label, name_label, router_ttft, matchers(router))
    source, name = Prometheus(url, os.environ.get("TWINPATH_PROMETHEUS_TOKEN", "").strip()), as_name(name)
    if not once:
        uplink = uplink_to(server, cluster, name, "prometheus")
        uplink.run_beside(report(source, Fleet(source, mapping, name, step_s), uplink, step_s, backfill_s))
    elif as_json:
        print(diagnose_once(source, mapping, name).model_dump_json(indent=2))
    else:
        from agents.cli.printing import show_status

        show_status(diagnose_once(source, mapping, name))
