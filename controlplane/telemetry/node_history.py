"""Snapshots of each node's load are kept for heat maps, since the rollups know only whole pools."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, floor
from statistics import fmean
from typing import NamedTuple

from django.db.models import F

from controlplane.clusters.models import Cluster
from controlplane.telemetry.history import DAY_S, HOUR_S
from controlplane.telemetry.models import NodeLoadSnapshot
from controlplane.telemetry.schemas import NodeHistory
from twin.specs.roles import Role
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.views import InstanceView, NodeView, display_order

FINE_STEP_S = 5
"""A snapshot is taken this often, and kept for `FINE_RETENTION_S`."""
FINE_RETENTION_S = HOUR_S
COARSE_STEP_S = 300
"""The snapshots at multiples of this are kept on, for `COARSE_RETENTION_S`."""
COARSE_RETENTION_S = 7 * DAY_S
READ_GRACE_S = 60
"""A query for the last hour starts a little earlier by the time it runs, and still gets the fine step."""
EXPIRY_GRACE_S = 2 * READ_GRACE_S
MAX_SNAPSHOTS = 60
DECIMALS = 3


class NodeFigures(NamedTuple):
    """One node's load is stored as a JSON list in this order, so a new field must go at the end."""

    role: Role | None = None
    storage_nic_use: float | None = None
    compute_nic_use: float | None = None
    waiting: float | None = None
    kv_usage: float | None = None


class _HostedInstance(NamedTuple):
    view: InstanceView
    nodes_spanned: int


def take_snapshot(cluster: Cluster, state: ClusterState, now: float) -> None:
    """Store the load of every live node, unless this step already has its snapshot."""
    at = int(now) // FINE_STEP_S * FINE_STEP_S
    live_nodes = [node for node in state.nodes.values() if not node.is_stale(now)]
    if not live_nodes or cluster.node_snapshots.filter(at=at).exists():
        return
    live_instances = [instance for instance in state.instances.values() if not instance.is_stale(now)]
    hosted = _instances_by_node(cluster, live_nodes, live_instances)
    loads = {node.name: _node_load(node, hosted.get(node.name, [])) for node in live_nodes}
    cluster.node_snapshots.create(at=at, nodes=loads)


def _instances_by_node(
    cluster: Cluster, nodes: list[NodeView], instances: Sequence[InstanceView]
) -> dict[str, list[_HostedInstance]]:
    """Put each instance on its agent's node if the agent reports only one, and else on its declared nodes."""
    declared_nodes = dict(cluster.instances.values_list("name", "nodes"))
    nodes_by_source = defaultdict[str, list[str]](list)
    for node in nodes:
        nodes_by_source[node.source].append(node.name)
    hosted = defaultdict[str, list[_HostedInstance]](list)
    for instance in instances:
        node_names = nodes_by_source[instance.source]
        if len(node_names) != 1:
            node_names = declared_nodes.get(instance.name, [])
        for name in node_names:
            hosted[name].append(_HostedInstance(instance, len(node_names)))
    return hosted


def _node_load(node: NodeView, hosted: list[_HostedInstance]) -> NodeFigures:
    waiting = [each.view.waiting / each.nodes_spanned for each in hosted if each.view.waiting is not None]
    kv_usage = [each.view.kv_usage for each in hosted if each.view.kv_usage is not None]
    return NodeFigures(
        role=node.role,
        storage_nic_use=_rounded(node.storage_nic_use),
        compute_nic_use=_rounded(node.compute_nic_use),
        waiting=_rounded(sum(waiting)) if waiting else None,
        kv_usage=_rounded(fmean(kv_usage)) if kv_usage else None,
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, DECIMALS)


def read(cluster: Cluster, since: float, until: float, now: float) -> NodeHistory:
    times = _column_times(since, until, now)
    chosen = cluster.node_snapshots.filter(at__in=_snapshot_times(cluster, since, until, times.step))
    snapshots = {
        at - at % times.step: {name: NodeFigures(*stored) for name, stored in nodes.items()}
        for at, nodes in chosen.values_list("at", "nodes")
    }
    roles = {name: load.role for loads in snapshots.values() for name, load in loads.items()}
    names = sorted(roles, key=lambda name: display_order(roles[name], name))
    unknown = NodeFigures()
    columns = [snapshots.get(at, {}) for at in times]
    rows = [[column.get(name, unknown) for column in columns] for name in names]
    return NodeHistory(
        step_s=times.step,
        times=list(times),
        nodes=names,
        storage_nic_use=[[load.storage_nic_use for load in row] for row in rows],
        compute_nic_use=[[load.compute_nic_use for load in row] for row in rows],
        waiting=[[load.waiting for load in row] for row in rows],
        kv_usage=[[load.kv_usage for load in row] for row in rows],
    )


def _column_times(since: float, until: float, now: float) -> range:
    """Return the start of each step of the range, at the finest step that is kept and gives few enough."""
    kept_step_s = FINE_STEP_S if now - since <= FINE_RETENTION_S + READ_GRACE_S else COARSE_STEP_S
    stride = max(1, ceil((until - since) / (kept_step_s * MAX_SNAPSHOTS)))
    step_s = kept_step_s * stride
    earliest_snapshot = ceil(since / FINE_STEP_S) * FINE_STEP_S
    return range(earliest_snapshot // step_s * step_s, int(until) + 1, step_s)


def _snapshot_times(cluster: Cluster, since: float, until: float, step_s: int) -> list[int]:
    """Choose the snapshot for each step, which is the one at its start, so that an outage leaves a blank.

    A later one stands in for it in the first step with data, and in a long step, for which a blank would
    deny many minutes of reports.
    """
    in_range = cluster.node_snapshots.filter(at__range=(ceil(since), floor(until)))
    chosen: dict[int, int] = {}
    for at in in_range.order_by("at").values_list("at", flat=True):
        step, offset_s = divmod(at, step_s)
        if offset_s == 0 or not chosen or step_s >= COARSE_STEP_S:
            chosen.setdefault(step, at)
    return list(chosen.values())


def expire(now: float) -> None:
    snapshots = NodeLoadSnapshot.objects.annotate(past_coarse_step=F("at") % COARSE_STEP_S)
    snapshots.filter(at__lt=now - FINE_RETENTION_S - EXPIRY_GRACE_S).exclude(past_coarse_step=0).delete()
    NodeLoadSnapshot.objects.filter(at__lt=now - COARSE_RETENTION_S - EXPIRY_GRACE_S).delete()
