"""What the socket sends a cluster's page: new props, by element id. assets/live.js applies them."""

import time
from functools import lru_cache
from typing import Any

import orjson

from controlplane.clusters.models import Cluster
from controlplane.sockets.feed import ClusterVersions as Versions
from controlplane.telemetry.services import status_of
from dashboard.cluster import panels, policy_switch
from dashboard.cluster.charts import CHARTS
from dashboard.cluster.flow import flow
from twin.specs.workload import Slo


@lru_cache(maxsize=16)
def live_update(cluster_id: int, versions: Versions) -> str:
    """Made once for each version, however many browsers are watching."""
    cluster = Cluster.objects.get(pk=cluster_id)
    status, revision = status_of(cluster), cluster.policies.latest()
    props: dict[str, Any] = policy_switch.live_props(revision, status) | {
        "diagnosis": {"children": panels.verdict(status)},
        "next-step": panels.next_step(status, cluster),
        "tiles": {"children": panels.tiles(status, Slo(**cluster.slo))},
        "flow": {"figure": flow(status)},
        "mode": {"children": status["mode"]},
    }
    message = {
        "at": status["at"] or time.time(),
        "props": props,
        "points": {chart.id: chart.values([status]) for chart in CHARTS},
        "marks": [
            versions.topology,
            versions.policy,
            versions.commands,
            status["drained"],
            status["at"] is None,
        ],
    }
    return orjson.dumps(message, default=lambda component: component.to_plotly_json()).decode()
