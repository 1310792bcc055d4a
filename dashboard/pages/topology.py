"""A cluster's nodes and instances, and the YAML that describes it."""

import time
from collections.abc import Sequence
from typing import Any

from dash import Input, Output, State, callback, dcc, html, no_update
from pydantic import BaseModel

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.manifests import adoption
from controlplane.pods import services as pods
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.schemas import ClusterStatus
from dashboard import context
from dashboard.cluster.adoption import adoption_panel
from dashboard.cluster.agent_setup import agent_setup_card
from dashboard.cluster.description import description_card
from dashboard.cluster.forgetting import silent_card
from dashboard.cluster.header import CLUSTER_NAME, PAGE_CHANGED, cluster_header
from dashboard.cluster.live_regions import LiveRegions, digest_of, region, unless_deleted
from dashboard.cluster.node_map import NodeLocation, locate_nodes, node_map
from dashboard.cluster.pods import pods_card
from dashboard.query import Query
from dashboard.tables import Column, NumericColumn, left_out_note, table
from dashboard.widgets import bullets, card, grid, indicator, placeholder, stack
from twin.cost.bounds import bottleneck_free_range
from twin.errors import validated
from twin.specs.cluster import ClusterSpec
from twin.telemetry.differences import topology_differences
from twin.telemetry.views import InstanceView
from twin.units import UNKNOWN, counted, number, share

REFRESH_MS = 3000
SURVEY_KEPT_S = 30
MAX_INSTANCES_SHOWN = 30
MAX_DIFFERENCES_SHOWN = 50
INSTANCE_COLUMNS: list[Column] = [
    "Instance",
    "Role",
    *map(NumericColumn, ["Engines", "Waiting", "Running", "KV cache in use"]),
    "State",
]
REGIONS = LiveRegions("nodes-card", "pods", "silent", "ratio", "instances", "differences")


class Survey(BaseModel):
    """The browser keeps a survey of the nodes, since making one unpacks every agent's last sample."""

    at: float
    key: str
    """The survey is out of date once `_survey_key` gives another key."""
    locations: dict[str, NodeLocation]
    differences: list[str]
    placeholders: int
    """This many declared nodes only stand in for hosts, and are left out now that hosts report."""


def layout(actor: Actor, query: Query, cluster_name: str) -> list[Any]:
    cluster = clusters.get(actor, cluster_name)
    status = telemetry.status_of(cluster)
    survey = _survey(actor, cluster, status)
    contents = _contents(actor, cluster, status, survey)

    left_cards: list[Any] = [
        region("silent", contents),
        region("ratio", contents),
        card("Instances", region("instances", contents)),
        region("differences", contents),
    ]
    if actor.may("operator"):
        if not cluster.simulated:
            left_cards.insert(0, card("Found by the agents", adoption_panel(cluster)))
        left_cards.append(agent_setup_card(actor, cluster, with_adoption=False))
    return [
        cluster_header(status, "Topology"),
        dcc.Interval(id="topology-clock", interval=REFRESH_MS),
        dcc.Store(id="survey", data=survey.model_dump()),
        region("nodes-card", contents),
        region("pods", contents),
        grid(stack(*left_cards), description_card(actor, cluster)),
    ]


@callback(
    output={"regions": REGIONS.outputs, "survey": Output("survey", "data")},
    inputs={
        "_triggers": [Input("topology-clock", "n_intervals"), PAGE_CHANGED],
        "cluster_name": CLUSTER_NAME,
        "kept": State("survey", "data"),
        "shown": REGIONS.shown,
    },
    prevent_initial_call=True,
)
def refresh(
    _triggers: list[Any], cluster_name: str, kept: dict[str, Any], shown: dict[str, str]
) -> dict[str, Any]:
    actor = context.actor.get()
    with unless_deleted():
        cluster = clusters.get(actor, cluster_name)
    status = telemetry.status_of(cluster)
    survey = validated(Survey, kept)
    is_outdated = survey.key != _survey_key(cluster, status) or time.time() > survey.at + SURVEY_KEPT_S
    if is_outdated:
        survey = _survey(actor, cluster, status)
    return {
        "regions": REGIONS.updates(_contents(actor, cluster, status, survey), shown),
        "survey": survey.model_dump() if is_outdated else no_update,
    }


def _survey_key(cluster: Cluster, status: ClusterStatus) -> str:
    lasting = [
        [node.name, node.role, node.stale, node.gpus, node.slowest_nics, node.storage_bytes_per_s]
        for node in status.nodes
    ]
    return digest_of([cluster.pk, cluster.revision, lasting])


def _survey(actor: Actor, cluster: Cluster, status: ClusterStatus) -> Survey:
    definition = rows.definition(cluster)
    placeholders = set(adoption.findings_of(cluster, definition, status).placeholders)
    known = {node.name for node in status.nodes}
    live = {node.name for node in status.nodes if not node.stale}
    # A sample is kept for a while after its node has fallen silent, or has been forgotten.
    reported = [node for node in telemetry.inventory(actor, cluster.name).nodes if node.name in known]
    locations = locate_nodes(definition, reported)

    differences = []
    real_nodes = tuple(node for node in definition.nodes if node.name not in placeholders)
    if real_nodes and known:
        real_part = definition.model_copy(update={"nodes": real_nodes})
        differences = topology_differences(real_part, [node for node in reported if node.name in live])
    return Survey(
        at=time.time(),
        key=_survey_key(cluster, status),
        locations={name: place for name, place in locations.items() if name not in placeholders},
        differences=differences,
        placeholders=len(placeholders),
    )


def _contents(actor: Actor, cluster: Cluster, status: ClusterStatus, survey: Survey) -> dict[str, Any]:
    ratio_card = None
    if status.shape.has_read_paths:  # The bounds on the ratio are those of reading from a store.
        spec = rows.definition_without_topology(cluster).cluster
        ratio_card = card("Ratio of prefill to decode", *_ratio_check(spec), basis="estimated")
    return {
        "nodes-card": _nodes_card(status, survey),
        "pods": pods_card(pods.pods_of(cluster)) if cluster.pod_record else None,
        "silent": silent_card(actor, cluster, status),
        "ratio": ratio_card,
        "instances": _instance_list(status),
        "differences": _differences_card(survey.differences) if survey.differences else None,
    }


def _nodes_card(status: ClusterStatus, survey: Survey) -> html.Section:
    parts: list[Any] = [html.Div(node_map(survey.locations, status), id="nodes")]
    if survey.placeholders:
        left_out = counted(survey.placeholders, "generated node")
        parts.append(html.Small(f"The description has {left_out} that no agent reports, left out here."))
    tile_figure = "storage NIC utilisation" if status.shape.has_store else "KV cache in use"
    note = f"A tile shows a node's {tile_figure}. Open one to see or drain the node and its instances."
    return card("Nodes", *parts, note=note)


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
    if_empty = (
        "No agent reports an instance. Give each agent --engine URL, or one of them --kubernetes SELECTOR."
    )
    return [
        table(INSTANCE_COLUMNS, instance_rows, if_empty),
        left_out_note(len(status.instances), MAX_INSTANCES_SHOWN, "Open a node to see its instances."),
    ]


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
        left_out_note(len(differences), MAX_DIFFERENCES_SHOWN),
        note="The agents found something other than what is declared.",
    )
