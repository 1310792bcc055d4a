"""One node's page: its NICs, engines, GPUs and collectors, and the buttons that drain it."""

from collections.abc import Sequence
from typing import Any

from dash import Input, State, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import NotFound
from controlplane.scheduler import drains
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.schemas import ClusterStatus, NodeDetail
from dashboard import context
from dashboard.actions import action, action_button
from dashboard.cluster.forgetting import forget_node_button, remove_node_button
from dashboard.cluster.header import (
    CLUSTER_NAME,
    PAGE_CHANGED,
    announce_change,
    cluster_header,
    not_followed_note,
)
from dashboard.cluster.instance_drains import instance_drains_card
from dashboard.cluster.live_regions import LiveRegions, region, unless_deleted
from dashboard.query import Query
from dashboard.tables import Column, NumericColumn, left_out_note, table
from dashboard.widgets import Tone, card, empty_state, grid, indicator, row, stack
from twin.specs.sample import GpuSample, InstanceSample, NicSample, NodeSample
from twin.telemetry.views import GIGABITS_PER_BYTE
from twin.units import UNKNOWN, number, per_second, share, size

REFRESH_MS = 2000
MAX_ENGINES_SHOWN = 64
COLLECTOR_TONES: dict[str, Tone] = {"ok": "good", "failed": "bad", "absent": "unknown"}

NIC_COLUMNS: list[Column] = ["NIC", "Role", *map(NumericColumn, ["Speed", "Receiving", "Sending"]), "Link"]
GPU_COLUMNS: list[Column] = ["GPU", *map(NumericColumn, ["HBM in use", "Busy", "Clock (MHz)"])]
ENGINE_COLUMNS: list[Column] = [
    "Instance",
    *map(NumericColumn, ["Rank", "Waiting", "Running", "KV cache in use", "Preemptions/s"]),
    "State",
]
REGIONS = LiveRegions("node-title", "node-drains", "node-figures")


def layout(actor: Actor, query: Query, cluster_name: str, node_name: str) -> list[Any]:
    cluster = clusters.get(actor, cluster_name)
    status = telemetry.status_of(cluster)
    contents = _contents(actor, cluster, status, node_name)
    return [
        cluster_header(status, "Topology"),
        region("node-title", contents),
        dcc.Interval(id="node-clock", interval=REFRESH_MS),
        html.Data(id="node", value=node_name),
        stack(region("node-drains", contents), region("node-figures", contents), id="node-cards"),
    ]


@callback(
    output=REGIONS.outputs,
    inputs={
        "_triggers": [Input("node-clock", "n_intervals"), PAGE_CHANGED],
        "cluster_name": CLUSTER_NAME,
        "node_name": State("node", "value"),
        "shown": REGIONS.shown,
    },
    prevent_initial_call=True,
)
def refresh(_triggers: list[Any], cluster_name: str, node_name: str, shown: dict[str, str]) -> dict[str, Any]:
    actor = context.actor.get()
    with unless_deleted():
        cluster = clusters.get(actor, cluster_name)
    try:
        contents = _contents(actor, cluster, telemetry.status_of(cluster), node_name)
    except NotFound:
        gone = empty_state(f"{node_name} has left the cluster", html.P("It was removed or forgotten."))
        contents = {"node-title": None, "node-drains": None, "node-figures": gone}
    return REGIONS.updates(contents, shown)


def _contents(actor: Actor, cluster: Cluster, status: ClusterStatus, node_name: str) -> dict[str, Any]:
    """Return what each region holds, or raise NotFound if the cluster knows nothing of the node."""
    try:
        detail = telemetry.node_detail(actor, cluster.name, node_name)
    except NotFound:
        if node_name not in status.drained:
            raise
        detail = NodeDetail(sample=None, instances=[])
    return {
        "node-title": _title_row(actor, cluster, status, node_name),
        "node-drains": instance_drains_card(actor, cluster.name, node_name, status),
        "node-figures": _figures(detail, cluster.simulated),
    }


def _title_row(actor: Actor, cluster: Cluster, status: ClusterStatus, node_name: str) -> html.Div:
    is_drained = node_name in status.drained
    parts: list[Any] = [html.H2(node_name)]
    if is_drained:
        parts.append(indicator("drained", "bad"))
    if not actor.may("operator"):
        return row(*parts)
    parts.append(_drain_button(node_name, is_drained))
    view = next((node for node in status.nodes if node.name == node_name), None)
    if view and view.stale:
        parts.append(forget_node_button(node_name))
    is_silent = view is None or view.stale
    is_described = cluster.nodes.filter(name=node_name).exists() and not cluster.follows_pods()
    if is_silent and is_described and not cluster.simulated:
        parts.append(remove_node_button(node_name))
    return row(*parts, not_followed_note(status))


def _drain_button(node_name: str, is_drained: bool) -> html.Button:
    if is_drained:
        return action_button("Return to service", "return-node", node_name)
    question = f"Drain {node_name}? Its instances will finish their requests, and get no new ones."
    return action_button("Drain", "drain-node", node_name, confirm=question)


def _figures(detail: NodeDetail, is_simulated: bool) -> html.Div:
    if detail.sample is None:
        advice = html.P("Its NICs and GPUs come from its own agent. Start that, or check its log.")
        silent = empty_state("This node is not reporting", advice)
        return stack(_engines_card(detail.instances), silent) if detail.instances else silent
    return grid(
        _nics_card(detail.sample.nics),
        _engines_card(detail.instances),
        card("GPUs", table(GPU_COLUMNS, map(_gpu_row, detail.sample.gpus), "The agent reports no GPU.")),
        _collectors_card(detail.sample, is_simulated),
    )


def _nics_card(nics: list[NicSample]) -> html.Section:
    notes = sorted({nic.note for nic in nics if nic.note})
    rows = table(NIC_COLUMNS, map(_nic_row, nics), "The agent reports no NIC.")
    return card("NICs", rows, *(html.P(html.Small(note)) for note in notes))


def _nic_row(nic: NicSample) -> list[Any]:
    speed = (
        UNKNOWN
        if nic.speed_bytes_per_s is None
        else f"{nic.speed_bytes_per_s * GIGABITS_PER_BYTE:,.4g} Gbit/s"
    )
    return [
        nic.name,
        f"{nic.role} (proposed)" if nic.proposed else nic.role,
        speed,
        size(nic.rx_bytes_per_s, "/s"),
        size(nic.tx_bytes_per_s, "/s"),
        _link_state(nic),
    ]


def _link_state(nic: NicSample) -> html.Span:
    if nic.up is None:
        return indicator("unknown", "unknown")
    return indicator("up", "good") if nic.up else indicator("down", "bad")


def _gpu_row(gpu: GpuSample) -> list[str]:
    hbm = f"{size(gpu.hbm_used_bytes)} of {size(gpu.hbm_total_bytes)}"
    return [gpu.name, hbm, share(gpu.busy), number(gpu.sm_clock_mhz)]


def _engines_card(instances: Sequence[InstanceSample]) -> html.Section:
    rows = [engine_row for instance in instances for engine_row in _engine_rows(instance)]
    return card(
        "Engines",
        table(ENGINE_COLUMNS, rows[:MAX_ENGINES_SHOWN], "The agent reports no engine. Give it --engine URL."),
        left_out_note(len(rows), MAX_ENGINES_SHOWN),
        note="An instance that spans nodes is shown with all of its ranks.",
    )


def _engine_rows(instance: InstanceSample) -> list[list[Any]]:
    if not instance.engines:
        figures = [UNKNOWN for column in ENGINE_COLUMNS if isinstance(column, NumericColumn)]
        return [[instance.name, *figures, f"{instance.state}: {instance.detail}"]]
    return [
        [
            instance.name,
            engine.rank,
            number(engine.waiting),
            number(engine.running),
            share(engine.kv_usage),
            per_second(engine.preemptions_per_s),
            instance.state,
        ]
        for engine in instance.engines
    ]


def _collectors_card(sample: NodeSample, is_simulated: bool) -> html.Section:
    rows = [
        [name, indicator(health.state, COLLECTOR_TONES[health.state]), health.detail]
        for name, health in sample.collectors.items()
    ]
    if_empty = "A simulated node has no collectors." if is_simulated else "The agent reports no collector."
    return card("Collectors", table(["Collector", "Health", "Detail"], rows, if_empty))


@action("drain-node", cluster_name=CLUSTER_NAME)
def drain(actor: Actor, node_name: str, cluster_name: str) -> str:
    result = drains.set_node_drained(actor, cluster_name, node_name, drained=True)
    announce_change()
    return f"{node_name} is drained: {result.note}."


@action("return-node", cluster_name=CLUSTER_NAME)
def return_to_service(actor: Actor, node_name: str, cluster_name: str) -> str:
    drains.set_node_drained(actor, cluster_name, node_name, drained=False)
    announce_change()
    return f"{node_name} is back in service."
