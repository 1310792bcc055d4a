"""A cluster's nodes and instances, and the YAML that describes it."""

from collections.abc import Sequence
from typing import Any

import yaml
from dash import Input, Output, State, callback, dcc, html, set_props

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Stale
from controlplane.manifests import services as manifests
from controlplane.predictions import drift
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.schemas import ClusterStatus
from dashboard import context
from dashboard.actions import action, action_button, navigate, reload_page
from dashboard.cluster.agent_setup import agent_setup_card
from dashboard.cluster.header import CLUSTER_NAME, cluster_header
from dashboard.cluster.node_map import NodeLocation, locate_nodes, node_map
from dashboard.forms import field, text_area
from dashboard.query import Query
from dashboard.tables import Column, NumericColumn, table
from dashboard.widgets import bullets, card, grid, indicator, placeholder, row, stack
from twin.cost.bounds import bottleneck_free_range
from twin.errors import validated
from twin.io.text import parse_mapping
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.telemetry.views import InstanceView
from twin.units import UNKNOWN, number, share

REFRESH_MS = 5000
MAX_INSTANCES_SHOWN = 30
MAX_DIFFERENCES_SHOWN = 50
INSTANCE_COLUMNS: list[Column] = [
    "Instance",
    "Role",
    *map(NumericColumn, ["Engines", "Waiting", "Running", "KV cache in use"]),
    "State",
]


def layout(actor: Actor, query: Query, cluster_name: str) -> list[Any]:
    cluster = clusters.get(actor, cluster_name)
    status = telemetry.status_of(cluster)
    definition = rows.definition(cluster)
    inventory = telemetry.inventory(actor, cluster_name)
    locations = locate_nodes(definition, inventory.nodes)

    tile_figure = "storage NIC utilisation" if status.shape.has_store else "KV cache in use"
    nodes_card = card(
        "Nodes",
        html.Div(node_map(locations, status), id="nodes"),
        note=f"A tile shows a node's {tile_figure}. Open one to see or drain the node and its instances.",
    )
    left_cards = [card("Instances", html.Div(_instance_list(status), id="instances"))]
    if status.shape.has_read_paths:  # The bounds on the ratio are those of reading from a store.
        left_cards.insert(
            0, card("Ratio of prefill to decode", *_ratio_check(definition.cluster), basis="estimated")
        )
    if definition.nodes and inventory.nodes and inventory.differences:
        left_cards.append(_differences_card(inventory.differences))
    if actor.may("operator"):
        left_cards.append(agent_setup_card(actor, cluster))
    return [
        cluster_header(status, "Topology"),
        dcc.Interval(id="topology-clock", interval=REFRESH_MS),
        # The browser keeps the locations, because finding them means unpacking every agent's last sample.
        dcc.Store(id="locations", data={name: place.model_dump() for name, place in locations.items()}),
        nodes_card,
        grid(stack(*left_cards), _description_card(actor, cluster)),
    ]


@callback(
    Output("nodes", "children"),
    Output("instances", "children"),
    Input("topology-clock", "n_intervals"),
    CLUSTER_NAME,
    State("locations", "data"),
    prevent_initial_call=True,
)
def refresh(_ticks: int, cluster_name: str, stored: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    status = telemetry.status(context.actor.get(), cluster_name)
    locations = {name: validated(NodeLocation, place) for name, place in stored.items()}
    return node_map(locations, status), _instance_list(status)


def _ratio_check(spec: ClusterSpec | None) -> list[Any]:
    if not (spec and spec.prefill and spec.decode):
        return [placeholder("To see this, declare the model and pools in the description.")]
    ratio = spec.prefill.nodes / spec.decode.nodes
    ratio_text = (
        f"The ratio of prefill to decode nodes is {spec.prefill.nodes}:{spec.decode.nodes}, or {ratio:.2f}."
    )
    free_range = bottleneck_free_range(spec.prefill.hardware, spec.decode.hardware)
    if free_range is None:
        return [
            indicator(f"{ratio_text} At any ratio, another link saturates before the storage NICs.", "bad")
        ]

    lowest, highest = free_range
    range_text = f"the bottleneck-free range, {lowest:.2f} to {highest:.2f}"
    if lowest <= ratio <= highest:
        verdict = indicator(f"{ratio_text} That is inside {range_text}.", "good")
    else:
        verdict = indicator(f"{ratio_text} That is outside {range_text}.", "bad")
    meaning = "In that range, every storage NIC can run at line rate before a compute NIC or DRAM saturates."
    return [verdict, html.Small(meaning)]


def _instance_list(status: ClusterStatus) -> list[Any]:
    def is_serving(instance: InstanceView) -> bool:
        return instance.state == "ready" and instance.name not in status.drained_instances

    shown = sorted(status.instances, key=is_serving)[:MAX_INSTANCES_SHOWN]
    instance_rows = [_instance_row(each, each.name in status.drained_instances) for each in shown]
    if_empty = "No agent reports an instance. Give each agent --engine URL."
    parts: list[Any] = [table(INSTANCE_COLUMNS, instance_rows, if_empty)]
    left_out = len(status.instances) - len(shown)
    if left_out:
        parts.append(html.Small(f"There are {left_out} more. Open a node to see its instances."))
    return parts


def _instance_row(instance: InstanceView, is_drained: bool) -> list[Any]:
    state_text = f"{instance.state}: {instance.detail}" if instance.detail else instance.state
    if is_drained:
        state_text = f"drained, {state_text}"
    return [
        instance.name,
        instance.role or UNKNOWN,
        number(instance.engines or None),
        number(instance.waiting),
        number(instance.running),
        share(instance.kv_usage),
        indicator(state_text, "good" if instance.state == "ready" and not is_drained else "bad"),
    ]


def _differences_card(differences: Sequence[str]) -> html.Section:
    return card(
        f"Differences from the description ({len(differences)})",
        bullets(differences[:MAX_DIFFERENCES_SHOWN]),
        note="The agents found something other than what is declared.",
    )


def _description_card(actor: Actor, cluster: Cluster) -> html.Section:
    description = _description_yaml(actor, cluster)
    if not actor.may("operator"):
        return card("Description", html.Pre(description))
    hint = "Leave out nodes and instances to have them generated from the pools."
    if not cluster.serving:
        hint = f"{drift.what_a_prediction_needs(cluster)}."
    editor = field("YAML", text_area("description", description, rows=18), hint)
    question = f"Delete the cluster {cluster.name}, with its history and its tokens?"
    buttons = row(
        action_button("Save", "save-cluster", primary=True),
        action_button("Delete the cluster", "delete-cluster", confirm=question),
    )
    return card("Description", editor, dcc.Store(id="cluster-revision", data=cluster.revision), buttons)


def _description_yaml(actor: Actor, cluster: Cluster) -> str:
    [entry] = manifests.export(actor, [cluster.name]).clusters
    del entry["policy"]  # The policy has a tab of its own.
    return yaml.safe_dump(entry, sort_keys=False, default_flow_style=None)


@action(
    "save-cluster",
    cluster_name=CLUSTER_NAME,
    description=State("description", "value"),
    seen_revision=State("cluster-revision", "data"),
)
def save_cluster(actor: Actor, _target: str, cluster_name: str, description: str, seen_revision: int) -> str:
    definition = validated(ClusterDefinition, parse_mapping(description, "the description"))
    try:
        clusters.replace(actor, cluster_name, definition, seen_revision)
    except Stale:
        set_props("cluster-revision", {"data": clusters.get(actor, cluster_name).revision})
        raise Stale(
            f"someone changed {cluster_name} while you were editing it. The audit log shows their change. "
            "Save again to overwrite it."
        ) from None
    reload_page()
    return "The description is saved."


@action("delete-cluster", cluster_name=CLUSTER_NAME)
def delete_cluster(actor: Actor, _target: str, cluster_name: str) -> str:
    clusters.delete(actor, cluster_name)
    navigate("/")
    return f"The cluster {cluster_name} is deleted."
