"""/metrics, for Prometheus. It is read from the database, so every web process gives the same answer."""

import time
from collections.abc import Iterator
from typing import Any

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from controlplane.alerts.services import firing
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift
from controlplane.rest import failure
from controlplane.scaling import services as scaling
from controlplane.telemetry.models import StoredClusterState, StoredSample
from controlplane.telemetry.services import status_of
from controlplane.tokens.services import authenticate
from twin.specs.roles import ROLES

GAUGES = {
    "read_bytes_per_second": "Received by storage NICs",
    "read_backlog_seconds": "Queued storage reads, at line rate",
    "storage_nic_use_ratio": "Of line rate",
    "kv_usage_ratio": "KV space that requests hold",
    "waiting_requests": "At the engines",
    "queued_requests": "At the gateway, by what they wait for",
    "ttft_seconds": "Time to first token, end to end",
    "tpot_seconds": "Time per output token",
    "hit_ratio": "Of prompt tokens",
    "nodes": "Nodes, by state",
    "diagnosis": "1, with the present cause",
    "alerts_firing": "Alerts, by kind",
    "kept_bytes_per_second": "Fed to prefill from decode's memory",
    "instances": "That a side has",
    "instances_needed": "By the present load",
    "instances_advised": "Bounded and rate-limited, for an autoscaler",
    "twin_drift_ratio": "Predicted over measured, less 1",
    "plan_number": "Of the plan in force",
    "policy_revision": "Of the policy in force",
    "tick_age_seconds": "Since the scheduler last ran",
    "samples_waiting": "Stored, but not yet in the status",
}
_BY_SIDE = {
    "read_bytes_per_second": "read_bytes_per_s",
    "read_backlog_seconds": "read_backlog_s",
    "storage_nic_use_ratio": "storage_nic_use",
    "kv_usage_ratio": "kv_usage",
    "waiting_requests": "waiting",
}
Reading = tuple[str, dict[str, str], Any]


def metrics(request: HttpRequest) -> HttpResponse:
    actor = authenticate(request.headers.get("Authorization", "").removeprefix("Bearer "))
    if not (actor and actor.may("viewer")):
        return failure(403 if actor else 401, "this needs a viewer's token, as Authorization: Bearer TOKEN")
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()
    for cluster in Cluster.objects.all():
        status = status_of(cluster)
        for name, own, value in (*_figures(status), *_state(cluster)):
            labels = {"cluster": cluster.name, "basis": status["basis"], **own}
            if name not in gauges:
                gauges[name] = Gauge(name, GAUGES[name], labels, namespace="twinpath", registry=registry)
            if value is not None:  # what is unknown has no series
                gauges[name].labels(**labels).set(value)
    return HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


def _figures(status: dict[str, Any]) -> Iterator[Reading]:
    for name, key in _BY_SIDE.items():
        yield from ((name, {"side": side}, value) for side, value in status[key].items())
    for name in "ttft", "tpot":
        for statistic, value in (status[f"{name}_s"] or {}).items():
            yield f"{name}_seconds", {"statistic": statistic}, value
    yield "kept_bytes_per_second", {}, status.get("kept_bytes_per_s")
    for reason, count in status.get("queued_by_reason", {}).items():
        yield "queued_requests", {"reason": reason}, count
    yield "hit_ratio", {}, status["hit_rate"]
    stale = sum(node["stale"] for node in status["nodes"])
    yield "nodes", {"state": "stale"}, stale
    yield "nodes", {"state": "reporting"}, len(status["nodes"]) - stale
    yield "diagnosis", {"cause": status["diagnosis"]["cause"]}, 1


def _state(cluster: Cluster) -> Iterator[Reading]:
    for kind, count in firing().filter(cluster=cluster).order_by().values_list("kind").annotate(Count("pk")):
        yield "alerts_firing", {"kind": kind}, count
    if advice := scaling.latest(cluster, time.time()):
        for role in ROLES:
            side = advice.side(role)
            yield "instances", {"side": role}, side.instances
            yield "instances_needed", {"side": role}, side.needed
            yield "instances_advised", {"side": role}, side.advised
    for figure, value in (drift.latest(cluster) or {"drift": {}})["drift"].items():
        yield "twin_drift_ratio", {"figure": figure}, value
    yield "plan_number", {}, cluster.plans.values_list("number", flat=True).first()
    yield "policy_revision", {}, cluster.policies.latest().number
    ticked_at = StoredClusterState.objects.filter(cluster=cluster).values_list("ticked_at", flat=True).first()
    yield "tick_age_seconds", {}, time.time() - ticked_at if ticked_at else None
    yield "samples_waiting", {}, StoredSample.objects.filter(source__cluster=cluster, folded=False).count()
