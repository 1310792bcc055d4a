"""The message that the socket pushes to a cluster's overview. assets/live.js applies it to the page."""

import time
from typing import Any

import orjson
from cachetools.func import ttl_cache

from controlplane.clusters.models import Cluster
from controlplane.faults import services as faults
from controlplane.sockets.feed import ClusterVersions
from controlplane.telemetry.schemas import ClusterStatus
from controlplane.telemetry.services import status_of
from dashboard.cluster import diagnosis, next_step, policy_switch
from dashboard.cluster.agent_setup import needs_setup
from dashboard.cluster.charts import charts_of
from dashboard.cluster.class_panels import class_table
from dashboard.cluster.flow_diagram import flow_diagram
from dashboard.cluster.panel_set import PanelSet
from dashboard.cluster.tiles import tiles
from dashboard.widgets import badge_props
from twin.specs.workload import Slo

SHARED_FOR_S = 2
"""A message grows old even if no version changes, as when ticks have stopped."""


@ttl_cache(maxsize=16, ttl=SHARED_FOR_S)
def live_update(cluster_id: int, versions: ClusterVersions) -> str:
    """Return the message as JSON. It is made once for each version, however many browsers are watching."""
    cluster = Cluster.objects.get(pk=cluster_id)
    status = status_of(cluster)
    panels = PanelSet.of(status)
    message = {
        "at": status.at or time.time(),
        "props": _props_by_id(cluster, status),
        "chartValues": {chart.id: chart.values(status) for chart in charts_of(panels).every},
        "panels": panels.key,
        "redrawKey": _redraw_key(cluster, versions, status),
    }
    return orjson.dumps(message, default=lambda component: component.to_plotly_json()).decode()


def _props_by_id(cluster: Cluster, status: ClusterStatus) -> dict[str, dict[str, Any]]:
    revision = cluster.policies.latest()
    props = policy_switch.props_by_id(cluster, revision, status) | {
        "diagnosis": {"children": diagnosis.live_banner(status)},
        "next-step": next_step.link_props(status, cluster, revision.number),
        "tiles": {"children": tiles(status, Slo.model_validate(cluster.slo))},
        "agent-card": {"hidden": not needs_setup(cluster)},
        "mode": badge_props(status.mode),
    }
    if status.shape.has_read_paths:
        props["flow"] = {"figure": flow_diagram(status, status.nodes)}
    if status.classes:
        props["classes"] = {"children": class_table(status)}
    return props


def _redraw_key(cluster: Cluster, versions: ClusterVersions, status: ClusterStatus) -> str:
    """Return text that changes whenever the charts must be redrawn, as after a fault or a policy change."""
    is_reporting = status.at is not None
    drains = f"{status.drained} {status.drained_instances}"
    # A fault that starts or runs out by the clock changes no version.
    active = list(faults.in_force(cluster).filter(starts_at__lte=time.time()).values_list("pk", flat=True))
    numbers = f"{versions.topology} {versions.policy} {versions.commands}"
    return f"{numbers} {active} {drains} {is_reporting} {bool(status.history_behind_s)}"
