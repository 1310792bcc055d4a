"""The fabric's QoS values, and the settings for hosts and engines that follow from them."""

import shlex
from collections import Counter
from typing import Any

from dash import Input, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.policies import services as policies
from controlplane.replies import Json
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.schemas import ClusterStatus
from dashboard import context
from dashboard.cluster.fabric_form import (
    SEEN_VALUES,
    TYPED_VALUES,
    fabric_form,
    follow_in_untouched_fields,
    values_of,
)
from dashboard.cluster.header import CLUSTER_NAME, PAGE_CHANGED, cluster_header
from dashboard.cluster.live_regions import LiveRegions, region, unless_deleted
from dashboard.cluster.policy_switch import known_shape
from dashboard.forms import field, text_input
from dashboard.query import Query
from dashboard.tables import Column, NumericColumn, table
from dashboard.widgets import bullets, card, copyable, grid, indicator, stack
from twin.errors import InputError
from twin.fabric.interfaces import compute_interfaces
from twin.fabric.settings import Qos, qos_of, roce_script
from twin.specs.isolation import Isolation
from twin.units import counted

REFRESH_MS = 5000
OPENSM_CONF = "/etc/opensm/opensm.conf"
MAX_INTERFACES = 64
REGIONS = LiveRegions("need", "fabric-values", "lanes-card", "infiniband", "roce", "environment")


def layout(actor: Actor, query: Query, cluster_name: str) -> list[Any]:
    cluster = clusters.get(actor, cluster_name)
    status = telemetry.status_of(cluster)
    policy = rows.stored_policy(cluster)
    seen = values_of(policy) if actor.may("operator") else None
    interfaces, hint = _found_interfaces(actor, cluster)
    contents = _contents(cluster, status, interfaces, seen)

    values = region("fabric-values", contents, className="stack")
    interfaces_box = text_input("interfaces", interfaces, placeholder="ens1f0np0 ens2f0np0")
    roce = card(
        "RoCE",
        field("Interfaces", interfaces_box, hint),
        region("roce", contents),
        note="Run this on each host at every boot. The network switches need matching settings.",
    )
    return [
        cluster_header(status, "Fabric"),
        dcc.Interval(id="fabric-clock", interval=REFRESH_MS),
        region("need", contents),
        grid(
            stack(
                fabric_form(policy, values) if seen else card("Values", values),
                region("lanes-card", contents),
            ),
            stack(region("infiniband", contents), region("environment", contents)),
        ),
        roce,
    ]


@callback(
    output=REGIONS.outputs,
    inputs={
        "_triggers": [Input("fabric-clock", "n_intervals"), PAGE_CHANGED],
        "interfaces": Input("interfaces", "value"),
        "cluster_name": CLUSTER_NAME,
        "seen": SEEN_VALUES,
        "typed": TYPED_VALUES,
        "shown": REGIONS.shown,
    },
    prevent_initial_call=True,
)
def refresh(
    _triggers: list[Any],
    interfaces: str,
    cluster_name: str,
    seen: Json | None,
    typed: dict[str, Any],
    shown: dict[str, str],
) -> dict[str, Any]:
    with unless_deleted():
        cluster = clusters.get(context.actor.get(), cluster_name)
    if seen:
        seen = follow_in_untouched_fields(rows.stored_policy(cluster), seen, typed)
    return REGIONS.updates(_contents(cluster, telemetry.status_of(cluster), interfaces, seen), shown)


def _found_interfaces(actor: Actor, cluster: Cluster) -> tuple[str, str]:
    """Return the compute interfaces that most hosts have, and a hint that says where they come from."""
    hosts = [] if cluster.simulated else telemetry.inventory(actor, cluster.name).nodes
    hosts_by_interfaces = Counter(" ".join(compute_interfaces(host)) for host in hosts)
    del hosts_by_interfaces[""]
    if not hosts_by_interfaces:
        return "", "Name each compute NIC's interface. No agent had reported one when this page was opened."
    [(interfaces, count)] = hosts_by_interfaces.most_common(1)
    hint = f"The agents found the compute interfaces {interfaces} on {counted(count, 'host')}."
    if len(hosts_by_interfaces) > 1:
        hint += " Other hosts have other names: twinpath-agent qos gives each host its own commands."
    return interfaces, hint


def _contents(cluster: Cluster, status: ClusterStatus, interfaces: str, seen: Json | None) -> dict[str, Any]:
    qos = qos_of(rows.stored_policy(cluster))
    environment = copyable(qos.texts()["env"])
    return {
        "need": html.P(_need_for_lanes(cluster, status)),
        "fabric-values": _cautions(cluster, qos, seen) if seen else _values_table(qos),
        "lanes-card": _lanes_card(qos),
        "infiniband": _infiniband_card(cluster, qos),
        "roce": _roce_commands(qos, interfaces),
        "environment": card(
            "The engines' environment", environment, note="Set these variables on either kind of fabric."
        ),
    }


def _need_for_lanes(cluster: Cluster, status: ClusterStatus) -> str:
    shape = known_shape(cluster, status)
    if shape is None or shape.is_disaggregated:
        return "These settings keep the KV that moves between prefill and decode out of the collectives' way."
    if rows.stored_policy(cluster).peer_cache:
        return "These settings keep the KV that engines pull from their peers out of the collectives' way."
    return (
        "Colocated engines send no KV over the compute network, so this cluster needs none of this. "
        "It would with peer_cache, or with prefill and decode pools."
    )


def _values_table(qos: Qos) -> html.Div:
    return table(["Switch", "Value"], values_of(qos.isolation).items())


def _cautions(cluster: Cluster, qos: Qos, seen: Json) -> list[html.Small]:
    """Return what someone who is about to save the form must know."""
    cautions = []
    changed = [f"{key} to {value}" for key, value in values_of(qos.isolation).items() if value != seen[key]]
    if changed:
        cautions.append(f"While you were editing, someone changed {'; '.join(changed)}.")
    if policies.watching_guard(cluster.policies.latest()):
        cautions.append("A guard is watching the last change of the policy, and saving ends it.")
    return [html.Small(caution, className="warning") for caution in cautions]


def _lanes_card(qos: Qos) -> html.Section:
    columns: list[Column] = ["Virtual lane", "Carries", NumericColumn("Guaranteed share of a link")]
    lane_rows = [[lane.lane, lane.carries, f"{lane.guaranteed_share:.3%}"] for lane in qos.lanes]
    explanation = (
        "An idle lane's share goes to the others, so KV gets whatever the collectives leave. "
        "Twinpath never reconfigures a host, so apply these settings yourself."
    )
    notes = bullets(qos.notes) if qos.notes else None
    return card("Lanes", table(columns, lane_rows), html.P(explanation), notes, basis="estimated", id="lanes")


def _infiniband_card(cluster: Cluster, qos: Qos) -> html.Section:
    of_cluster = ["--server", context.origin.get(), "--cluster", cluster.name]
    defaults = values_of(Isolation())
    as_saved = []
    for key, value in values_of(qos.isolation).items():
        if value != defaults[key]:
            as_saved += ["--set", f"{key}={_as_setting(value)}"]
    offline = [
        html.Summary("On a host that cannot reach Twinpath"),
        html.Small("This command has today's values in it, so copy it again after a change."),
        copyable(_check_command(as_saved)),
    ]
    return card(
        "InfiniBand",
        copyable(qos.texts()["opensm"]),
        html.Small("To check a file against this cluster's values, with a token in TWINPATH_TOKEN:"),
        html.Div(copyable(_check_command(of_cluster)), id="check-command"),
        html.Details(offline, id="offline-check"),
        note="Add these lines to opensm.conf, and restart OpenSM.",
    )


def _as_setting(value: object) -> str:
    """Quote text, since YAML would read a table such as 2:16 as a number in base 60."""
    return f'"{value}"' if isinstance(value, str) else str(value)


def _check_command(options: list[str]) -> str:
    return shlex.join(["twinpath-agent", "qos", *options, "--check", OPENSM_CONF])


def _roce_commands(qos: Qos, interfaces: str) -> html.Div | html.Span:
    names = list(dict.fromkeys(interfaces.replace(",", " ").split()))
    if len(names) > MAX_INTERFACES:
        return indicator(f"Name at most {MAX_INTERFACES} interfaces.", "bad")
    try:
        return copyable(roce_script(qos.isolation, names))
    except InputError as refusal:
        return indicator(f"{refusal}.", "bad")
