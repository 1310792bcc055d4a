"""The card that sets a simulated cluster's load, and injects faults into it."""

from typing import Any

from dash import ClientsideFunction, Input, Output, State, callback, clientside_callback, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.faults import services as faults
from controlplane.faults.foresight import why_it_may_not_show
from controlplane.faults.models import Injection
from controlplane.telemetry.services import status_of
from dashboard import context
from dashboard.actions import action, action_button
from dashboard.cluster.header import CLUSTER_NAME
from dashboard.cluster.live_regions import unless_deleted
from dashboard.forms import dropdown, field, parse_number, text_input
from dashboard.widgets import capitalised, card, format_time, row
from twin.errors import InputError, labelled, validated
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import REQUIRED_KEYS, STORAGE_KINDS, Fault
from twin.specs.workload import MAX_CLASSES, Workload

FAULT_KINDS = {
    "nic": "Slow or stop a storage NIC",
    "node": "Lose a node",
    "store": "Slow the store",
    "flush": "Flush the prefix cache",
    "burst": "Start a burst of agents",
}
FAULT_PARAMETERS = ("node", "speed", "agents")
"""Each kind of fault takes some of these, and the form hides the others."""
LOAD_IDS = ["load", *(f"load-{number}" for number in range(1, MAX_CLASSES))]
"""The form has a box for each class, in their order. A workload without classes has the first alone."""
TYPED_LOADS = [State(box_id, "value", allow_optional=True) for box_id in LOAD_IDS]


def load_and_faults_card(actor: Actor, cluster: Cluster) -> html.Section:
    definition = rows.definition_without_topology(cluster)
    assert definition.cluster
    assert definition.workload
    if actor.may("operator"):
        fault_form = _fault_form(cluster, has_store=definition.cluster.store is not None)
        load = html.Div([row(*_load_form(definition.workload)), row(*fault_form)], className="side-by-side")
    else:
        load = html.Div(_load_text(definition.workload), id="load-text")
    listing = html.Div(fault_list(actor, cluster), id="faults")
    return card("Load and faults", load, listing, basis="simulated", id="load-and-faults")


def _load_text(workload: Workload) -> str:
    return f"{sum(part.agents for part in workload.parts):,} agents are at work."


def _node_names(cluster: Cluster) -> list[str]:
    return list(cluster.nodes.values_list("name", flat=True))


def _load_form(workload: Workload) -> list[Any]:
    labels = [f"Agents of {each.name}" for each in workload.classes] or ["Agents at work"]
    fields = [
        field(label, text_input(box_id, part.agents))
        for label, box_id, part in zip(labels, LOAD_IDS, workload.parts, strict=False)
    ]
    shown = dcc.Store(id="shown-load", data=[str(part.agents) for part in workload.parts])
    return [*fields, shown, dcc.Store(id="stored-load"), action_button("Set load", "set-load")]


def _fault_form(cluster: Cluster, has_store: bool) -> list[Any]:
    kinds = {kind: label for kind, label in FAULT_KINDS.items() if has_store or kind not in STORAGE_KINDS}
    first_kind = next(iter(kinds))
    node_names = _node_names(cluster)
    parameter_fields = {
        "node": field("Node", dropdown("fault-node", node_names, node_names[0])),
        "speed": field("Remaining speed (%)", text_input("fault-speed", 25)),
        "agents": field("Extra agents", text_input("fault-agents", 500)),
    }
    hideable_fields = [
        html.Div(parameter_field, id=f"fault-{name}-field", hidden=name not in REQUIRED_KEYS[first_kind])
        for name, parameter_field in parameter_fields.items()
    ]
    return [
        field("Fault", dropdown("fault-kind", kinds, first_kind)),
        *hideable_fields,
        field("Duration (s)", text_input("fault-duration", 60, placeholder="until you end it")),
        action_button("Inject", "inject-fault"),
    ]


def fault_list(actor: Actor, cluster: Cluster) -> list[Any]:
    lines: list[Any] = [_fault_line(actor, injection) for injection in faults.in_force(cluster)]
    return lines or [html.Small("No fault is active.")]


def _fault_line(actor: Actor, injection: Injection) -> html.Div:
    fault = faults.describe(injection)
    until = format_time(fault.ends_at) if fault.ends_at else "it is ended"
    end_button = action_button("End", "end-fault", fault.id) if actor.may("operator") else None
    return row(html.Span(f"{capitalised(fault.summary)}, until {until}"), end_button)


@callback(
    output={name: Output(f"fault-{name}-field", "hidden") for name in FAULT_PARAMETERS},
    inputs={"kind": Input("fault-kind", "value")},
    prevent_initial_call=True,
)
def hide_unused_fields(kind: str) -> dict[str, bool]:
    return {name: name not in REQUIRED_KEYS[kind] for name in FAULT_PARAMETERS}


@callback(
    inputs={
        "_triggers": [Input("redraw", "data"), Input("slow-clock", "n_intervals")],
        "cluster_name": CLUSTER_NAME,
        "shown": State("shown-load", "data", allow_optional=True),
        "offered_nodes": State("fault-node", "options", allow_optional=True),
    },
    prevent_initial_call=True,
)
def refresh_card(
    _triggers: list[Any],
    cluster_name: str,
    shown: list[str] | None,
    offered_nodes: list[str] | None,
) -> None:
    """Show what has changed elsewhere, at the moment that the charts do. A viewer's card has no form."""
    actor = context.actor.get()
    with unless_deleted():
        cluster = clusters.get(actor, cluster_name)
    if not cluster.simulated:
        return
    set_props("faults", {"children": fault_list(actor, cluster)})
    workload = rows.definition_without_topology(cluster).workload
    assert workload
    if shown is None:
        set_props("load-text", {"children": _load_text(workload)})
        return
    loads = [str(part.agents) for part in workload.parts]
    if loads != shown and len(loads) == len(shown):
        set_props("stored-load", {"data": loads})
    node_names = _node_names(cluster)
    if node_names != offered_nodes:
        set_props("fault-node", {"options": node_names})


clientside_callback(
    ClientsideFunction("loads", "followStored"),
    Output("shown-load", "data"),
    Input("stored-load", "data"),
    State("shown-load", "data"),
    *TYPED_LOADS,
    prevent_initial_call=True,
)


@action(
    "set-load",
    cluster_name=CLUSTER_NAME,
    typed=TYPED_LOADS,
    shown=State("shown-load", "data"),
)
def set_load(actor: Actor, _target: str, cluster_name: str, typed: list[str | None], shown: list[str]) -> str:
    """Apply the boxes that were edited, since someone else may have changed the other classes meanwhile."""
    cluster = clusters.get(actor, cluster_name)
    document = rows.document(cluster)
    parts = document["workload"].get("classes") or [document["workload"]]
    if len(parts) != len(shown):
        raise InputError("the workload's classes have changed; load the page again")
    boxes = range(len(shown))
    edited = [number for number in boxes if str(typed[number]) != shown[number]]
    for number in edited or boxes:
        parts[number]["agents"] = typed[number]
    with labelled({"workload.agents": "Agents", "workload.classes.agents": "Agents"}):
        definition = validated(ClusterDefinition, document)
    clusters.replace(actor, cluster_name, definition, cluster.revision)

    assert definition.workload
    agents = [part.agents for part in definition.workload.parts]
    set_props("shown-load", {"data": [str(count) for count in agents]})
    for box_id, count in zip(LOAD_IDS, agents, strict=False):
        set_props(box_id, {"value": str(count)})
    return f"The load is changing to {sum(agents)} agents."


@action(
    "inject-fault",
    cluster_name=CLUSTER_NAME,
    kind=State("fault-kind", "value"),
    typed={name: State(f"fault-{name}", "value") for name in FAULT_PARAMETERS},
    duration_s=State("fault-duration", "value"),
)
def inject_fault(
    actor: Actor, _target: str, cluster_name: str, kind: str, typed: dict[str, str], duration_s: str
) -> str:
    parameters: dict[str, object] = {name: typed[name] for name in REQUIRED_KEYS[kind]}
    if "speed" in parameters:
        parameters["speed"] = parse_number("the remaining speed", typed["speed"], high=100) / 100
    with labelled({"for_s": "Duration (s)", "agents": "Extra agents"}):
        fault = validated(Fault, {"kind": kind, "for_s": duration_s or None, **parameters})
    injected = faults.inject_once(actor, cluster_name, fault)
    _refresh_fault_list(actor, cluster_name)
    cluster = clusters.get(actor, cluster_name)
    caveat = why_it_may_not_show(fault, cluster, status_of(cluster))
    return f"The fault is injected: {injected.summary}. {caveat or ''}".strip()


@action("end-fault", cluster_name=CLUSTER_NAME)
def end_fault(actor: Actor, fault_id: str, cluster_name: str) -> str:
    faults.end(actor, cluster_name, int(fault_id))
    _refresh_fault_list(actor, cluster_name)
    return "The fault has ended."


def _refresh_fault_list(actor: Actor, cluster_name: str) -> None:
    set_props("faults", {"children": fault_list(actor, clusters.get(actor, cluster_name))})
