"""The load and the faults of a simulated cluster."""

from typing import Any

from dash import Input, Output, State, callback, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.faults import services as faults
from dashboard.actions import action, button
from dashboard.widgets import card, choice, field, moment, number_in, row, text
from twin.errors import validated
from twin.schema import with_settings
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import NEEDS, Fault

KINDS = {
    "nic": "Slow or stop a storage NIC",
    "node": "Lose a node",
    "store": "Slow the store",
    "flush": "Flush the cache",
    "burst": "Send a burst",
}
_CLUSTER = State("cluster", "value")
_KEYS = ("node", "speed", "agents")


def layout(actor: Actor, cluster: Cluster) -> html.Section:
    assert cluster.workload
    nodes, agents = list(cluster.nodes.values_list("name", flat=True)), cluster.workload["agents"]
    forms = row(
        field("Agents at work", text("load", agents)),
        button("Set load", "load"),
        html.Span(className="gap"),
        field("Fault", choice("fault-kind", KINDS, "nic")),
        html.Div(field("Node", choice("fault-node", nodes, nodes[0])), id="ask-node"),
        html.Div(field("Speed left, %", text("fault-speed", 25)), id="ask-speed"),
        html.Div(field("More agents", text("fault-agents", 500)), id="ask-agents", hidden=True),
        field("For, s", text("fault-for", 60, placeholder="until ended")),
        button("Inject", "inject"),
    )
    shown = [forms] if actor.may("operator") else []
    return card(
        "Load and faults",
        *shown,
        html.Div(in_force(actor, cluster), id="faults"),
        note=f"{agents:,} agents" * (not shown),
        basis="simulated",
        className="controls",
    )


def in_force(actor: Actor, cluster: Cluster) -> list[Any]:
    return [
        row(
            html.Span(
                f"{each['summary']}, until {moment(each['ends_at']) if each['ends_at'] else 'it is ended'}"
            ),
            button("End", "end-fault", each["id"]) if actor.may("operator") else None,
        )
        for each in map(faults.describe, faults.in_force(cluster))
    ] or [html.Small("No fault is in force.")]


@callback(
    [Output(f"ask-{key}", "hidden") for key in _KEYS], Input("fault-kind", "value"), prevent_initial_call=True
)
def ask(kind: str) -> list[bool]:
    return [key not in NEEDS[kind] for key in _KEYS]


@action("load", _CLUSTER, State("load", "value"))
def set_load(actor: Actor, _: str, name: str, agents: str) -> str:
    cluster = clusters.get(actor, name)
    changed = validated(ClusterDefinition, with_settings(rows.document(cluster), {"workload.agents": agents}))
    clusters.replace(actor, name, changed, cluster.revision)
    return f"{agents} agents will be at work."


@action("inject", _CLUSTER, *(State(f"fault-{key}", "value") for key in ("kind", *_KEYS, "for")))
def inject(actor: Actor, _: str, name: str, kind: str, node: str, speed: str, agents: str, for_s: str) -> str:
    share = number_in("the speed", speed, 0, 100) / 100 if "speed" in NEEDS[kind] else None
    given = {
        key: value for key, value in zip(_KEYS, (node, share, agents), strict=True) if key in NEEDS[kind]
    }
    injected = faults.inject(actor, name, validated(Fault, given | {"kind": kind, "for_s": for_s or None}))
    set_props("faults", {"children": in_force(actor, clusters.get(actor, name))})
    return f"Injected: {injected['summary']}."


@action("end-fault", _CLUSTER)
def end(actor: Actor, number: str, name: str) -> str:
    faults.end(actor, name, int(number))
    set_props("faults", {"children": in_force(actor, clusters.get(actor, name))})
    return "The fault has ended."
