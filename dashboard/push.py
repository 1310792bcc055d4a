"""What the socket sends a cluster's page: new props, by element id. assets/push.js applies them."""

import time
from functools import lru_cache
from typing import Any

import orjson

from controlplane.clusters.models import Cluster
from controlplane.sockets.feed import Versions
from controlplane.telemetry.services import status_of
from dashboard import policy_switch
from dashboard.charts import CHARTS, WINDOW_POINTS
from dashboard.panels import panels
from twin.specs.workload import Slo


@lru_cache(maxsize=16)
def live_update(cluster_id: int, versions: Versions) -> str:
    """Made once for each version, however many browsers are watching."""
    cluster = Cluster.objects.get(pk=cluster_id)
    status = status_of(cluster)
    props: dict[str, Any] = {
        key: {"children": part} for key, part in panels(status, Slo(**cluster.slo)).items()
    }
    props |= policy_switch.live_props(cluster.policies.latest(), status)
    props["mode"] = {"children": status["mode"]}
    at = status["at"] or time.time()
    points = {
        chart.id: [
            {"x": [[at * 1000]] * len(chart.lines), "y": chart.values([status])},
            list(range(len(chart.lines))),
            WINDOW_POINTS,
        ]
        for chart in CHARTS
    }
    message = {"at": at, "props": props, "points": points}
    return orjson.dumps(message, default=lambda component: component.to_plotly_json()).decode()
