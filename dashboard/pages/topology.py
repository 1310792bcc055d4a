"""A cluster's racks, NVLink domains, nodes and instances, and its description as YAML."""

from collections import defaultdict
from typing import Any

import yaml
from dash import Input, Output, State, callback, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.errors import Stale
from controlplane.manifests import services as manifests
from controlplane.telemetry import services as telemetry
from dashboard import context
from dashboard.actions import action, button, go, reload
from dashboard.cluster import joining
from dashboard.cluster.frame import frame
from dashboard.context import Query
from dashboard.widgets import bullets, card, field, grid, lines, row, state, table
from twin.cost.bounds import bottleneck_free_range
from twin.errors import validated
from twin.io.text import parse_mapping
from twin.specs.definition import ClusterDefinition
from twin.units import UNKNOWN, number, share

Json = dict[str, Any]
MOST_INSTANCES = 30


def layout(actor: Actor, query: Query, name: str) -> list[Any]:
    cluster = clusters.get(actor, name)
    status, definition = (
        telemetry.status_of(cluster),
        ClusterDefinition.model_validate(rows.document(cluster)),
    )
    inventory = telemetry.inventory(actor, name)
    [entry] = manifests.export(actor, [name])["clusters"]
    del entry["policy"]
    described = yaml.safe_dump(entry, sort_keys=False, default_flow_style=None)
    editor = [
        field(
            "YAML",
            lines("description", described, rows=18),
            "Leave out nodes and instances to have them laid out afresh.",
        ),
        dcc.Store(id="cluster-revision", data=cluster.revision),
        row(
            button("Save", "save-cluster", primary=True),
            button("Delete", "delete-cluster", name, confirm=f"Delete {name}, with its history and tokens?"),
        ),
    ]
    differences = inventory["differences"] if definition.nodes and inventory["nodes"] else []
    return [
        frame(status, "/topology"),
        dcc.Interval(id="topology-clock", interval=5000),
        dcc.Store(id="places", data=(places := _places(definition, inventory["nodes"]))),
        card(
            "Nodes",
            html.Div(_racks(places, status), id="nodes"),
            note="a tile fills with its storage NIC's use; open one to see inside it",
        ),
        grid(
            html.Div(
                [
                    card("Prefill to decode", *_ratio(definition), basis="estimated"),
                    card("Instances", html.Div(instances(status), id="instances")),
                    card(
                        "Declared against found",
                        bullets(differences[:50]),
                        note=f"{len(differences)} differences",
                    )
                    if differences
                    else None,
                    joining.layout(actor, cluster) if actor.may("operator") else None,
                ],
                className="stack",
            ),
            card("Description", *(editor if actor.may("operator") else [html.Pre(described)])),
        ),
    ]


def _places(definition: ClusterDefinition, found: list[Json]) -> dict[str, list[str | None]]:
    """Each node's rack, NVLink domain and role. A domain is as reported, or as the hardware implies."""
    places: dict[str, list[str | None]] = {}
    for at, node in enumerate(definition.nodes):
        hardware = definition.cluster and definition.cluster.pool(node.role).hardware
        spanned = hardware.nvlink_domain_gpus // hardware.gpus if hardware else 1
        domain = str(at // spanned) if spanned > 1 else None
        places[node.name] = [node.rack or domain, domain, node.role]
    for each in found:
        place = places.setdefault(each["name"], [None, None, each["role"]])
        place[1] = next((gpu["nvlink_domain"] for gpu in each["gpus"] if gpu["nvlink_domain"]), place[1])
    return places


def _racks(places: dict[str, list[str | None]], status: Json) -> list[Any]:
    views = {node["name"]: node for node in status["nodes"]}
    groups = defaultdict[str, list[Any]](list)
    for name, (rack, domain, role) in (
        {name: [None, None, view["role"]] for name, view in views.items()} | places
    ).items():
        where = [f"Rack {rack}"] * bool(rack) + [
            f"NVLink domain {domain}" if domain else "NVLink ends at each node"
        ]
        groups[", ".join(where)].append(_tile(status, name, role, views.get(name)))
    drawn = [
        html.Div([html.H3(label), html.Div(tiles, className="nodes")], className="rack")
        for label, tiles in groups.items()
    ]
    return drawn or [html.Div("No node is declared, and none has reported.", className="none")]


def _tile(status: Json, name: str, role: str | None, view: Json | None) -> dcc.Link:
    use = view["storage_nic_use"] if view else None
    trouble = (
        "not reporting"
        if view is None
        else "stale"
        if view["stale"]
        else "faulty"
        if view["link_faults"] or view["failed_collectors"]
        else ""
    )
    note = "drained" if name in status["drained"] else trouble or share(use)
    return dcc.Link(
        f"{name}\n{role or 'no role'}, {note}",
        href=f"/clusters/{status['cluster']}/nodes/{name}",
        className=f"node {role}{' ailing' * bool(trouble or note == 'drained')}",
        style={"--use": f"{use or 0:.0%}"},
    )


def _ratio(definition: ClusterDefinition) -> list[Any]:
    if not (cluster := definition.cluster):
        return [html.Div("Declare the model and its sides to see this.", className="none")]
    ratio = cluster.prefill.nodes / cluster.decode.nodes
    now = f"P/D is {cluster.prefill.nodes} to {cluster.decode.nodes} nodes, or {ratio:.2f}"
    if not (free := bottleneck_free_range(cluster.prefill.hardware, cluster.decode.hardware)):
        return [state(f"{now}. At any ratio, another link fills before the storage NICs do.", "bad")]
    inside = free[0] <= ratio <= free[1]
    return [
        state(
            f"{now}: {'inside' if inside else 'outside'} the bottleneck-free range, "
            f"{free[0]:.2f} to {free[1]:.2f}.",
            "good" if inside else "bad",
        ),
        html.Small("In that range every storage NIC can run flat out before a compute NIC or DRAM fills."),
    ]


def instances(status: Json, names: set[str] | None = None) -> Any:
    """Of too many, those in trouble come first."""
    every = sorted(
        (each for each in status["instances"] if names is None or each["name"] in names),
        key=lambda each: each["state"] == "ready",
    )
    shown = [
        [
            each["name"],
            each["role"] or UNKNOWN,
            number(each["engines"] or None),
            number(each["waiting"]),
            number(each["running"]),
            share(each["kv_usage"]),
            state(
                ": ".join(filter(None, [each["state"], each["detail"]])),
                "good" if each["state"] == "ready" else "bad",
            ),
        ]
        for each in every[:MOST_INSTANCES]
    ]
    headings = ["Instance", "Role", "Engines", "Waiting", "Running", "KV held", "State"]
    more = (
        html.Small(f"And {len(every) - len(shown)} more, on their nodes' pages.")
        if len(every) > len(shown)
        else None
    )
    return [table(headings, shown, "No engine is reported.", range(2, 6)), more]


@callback(
    Output("nodes", "children"),
    Output("instances", "children"),
    Input("topology-clock", "n_intervals"),
    State("cluster", "value"),
    State("places", "data"),
    prevent_initial_call=True,
)
def refresh(_: int, name: str, places: dict[str, list[str | None]]) -> tuple[Any, Any]:
    status = telemetry.status(context.actor.get(), name)
    return _racks(places, status), instances(status)


@action(
    "save-cluster",
    State("cluster", "value"),
    State("description", "value"),
    State("cluster-revision", "data"),
)
def save(actor: Actor, _: str, name: str, typed: str, seen: int) -> str:
    try:
        clusters.replace(
            actor, name, validated(ClusterDefinition, parse_mapping(typed, "the description")), seen
        )
    except Stale:
        set_props("cluster-revision", {"data": clusters.get(actor, name).revision})
        raise Stale(
            f"{name} was changed while you typed; the audit log shows how. Save again to replace that"
        ) from None
    reload()
    return "Saved."


@action("delete-cluster")
def delete(actor: Actor, name: str) -> str:
    clusters.delete(actor, name)
    go("/")
    return f"{name} is deleted."
