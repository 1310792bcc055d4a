"""This view serves /metrics. It reads the database, so every web process gives Prometheus the same answer."""

import time
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from itertools import chain
from typing import NamedTuple

from django.db import Error as DatabaseError
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from controlplane.access.actors import Actor
from controlplane.alerts import outbox
from controlplane.alerts import services as alerts
from controlplane.clusters.models import Cluster
from controlplane.outages.causes import Outage, explain
from controlplane.outages.readiness import present_outage
from controlplane.predictions import drift
from controlplane.rest import failure
from controlplane.scaling import services as scaling
from controlplane.telemetry import services as telemetry
from controlplane.telemetry.schemas import ClusterStatus
from controlplane.tokens import services as tokens
from twin.specs.workload import Slo
from twin.telemetry.histograms import Latency

GAUGE_HELP = {
    "read_bytes_per_second": "Bytes a second that a pool's storage NICs receive",
    "read_backlog_seconds": "Time that a pool's queued storage reads would take at line rate",
    "storage_nic_use_ratio": "Utilisation of a pool's storage NICs, as a share of line rate",
    "kv_usage_ratio": "Share of a pool's KV cache that requests hold",
    "waiting_requests": "Requests that wait at a pool's engines",
    "queued_requests": "Requests that wait at the gateway, by what they wait for",
    "ttft_seconds": "Time to first token, end to end",
    "tpot_seconds": "Time per output token",
    "running_requests": "Requests in the batches of a pool's engines",
    "preemptions_per_second": "Requests that a pool's engines preempt each second, for lack of KV space",
    "compute_nic_use_ratio": "Utilisation of a pool's compute NICs, as a share of line rate",
    "gpu_busy_ratio": "Share of the time in which a pool's GPUs are busy",
    "requests_per_second": "Requests that the engines finish each second, each counted once",
    "prompt_tokens_per_second": "Prompt tokens a second, cached or not",
    "output_tokens_per_second": "Tokens that the engines generate each second",
    "failed_transfers_per_second": "KV transfers that fail each second",
    "slo_ttft_seconds": "The SLO's limit on the time to first token",
    "slo_tpot_seconds": "The SLO's limit on the time per output token",
    "engine_ttft_seconds": "Time to first token at the engines, with no router's part",
    "class_requests_per_second": "Requests of a workload class that finish each second",
    "class_prompt_tokens_per_second": "A workload class's prompt tokens a second, cached or not",
    "class_output_tokens_per_second": "A workload class's output tokens a second",
    "class_slo_ttft_seconds": "A workload class's limit on the time to first token",
    "class_slo_tpot_seconds": "A workload class's limit on the time per output token",
    "class_ttft_seconds": "A workload class's time to first token",
    "class_tpot_seconds": "A workload class's time per output token",
    "class_within_slo": "1 if a workload class meets its own SLO, and 0 if it misses it",
    "hit_ratio": "Share of prompt tokens that hit the prefix cache",
    "nodes": "Nodes, by whether they are reporting or stale",
    "diagnosis": "Always 1, with the present diagnosis in the label cause",
    "alerts_firing": "Alerts that are firing, by kind",
    "kept_bytes_per_second": "Bytes a second of retained KV that prefill gets from decode's memory",
    "instances": "Instances that a pool has",
    "instances_drained": "Instances of a pool that are drained, which its other counts leave out",
    "instances_needed": "Instances that a pool needs for the present load",
    "instances_advised": "Instances that an autoscaler should give a pool, within the bounds and delays",
    "twin_drift_ratio": "The twin's prediction of a figure over its measurement, minus 1",
    "plan_number": "Number of the plan in force",
    "policy_revision": "Revision of the policy in force",
    "tick_age_seconds": "Time since the cluster's last tick",
    "samples_waiting": "Samples that are stored, but not yet in the cluster's history",
    "history_behind_seconds": "Age of the oldest samples that history still lacks, or 0 if it has no backlog",
    "samples_dropped": "Acknowledged samples that will never reach history, since the cluster was made",
    "database_up": "1 if the database can be read, and otherwise 0",
    "database_writable": "1 if the database takes writes, and 0 if it is full, read-only or down",
    "clusters": "Clusters that the control plane has",
    "alert_delivery_failing": "1 if the last attempt to send alerts to a destination failed, and otherwise 0",
    "alerts_undelivered": "Alerts whose present state a destination has yet to hear",
}


class GaugeReading(NamedTuple):
    gauge: str
    value: float | None
    """A value that is unknown has no series."""
    labels: dict[str, str] = {}


def metrics(request: HttpRequest) -> HttpResponse:
    secret = request.headers.get("Authorization", "").removeprefix("Bearer ")
    outage = present_outage()
    if outage in (Outage.NO_ANSWER, Outage.DOWN_SINCE_FULL, Outage.DAMAGED):
        return _database_down(outage.value)
    try:
        actor = tokens.authenticate(secret)
        if actor is None or not actor.may("viewer"):
            status = HTTPStatus.UNAUTHORIZED if actor is None else HTTPStatus.FORBIDDEN
            return failure(status, "this needs a viewer's token, as Authorization: Bearer TOKEN")
        text = _exposition(_all_readings(actor, is_writable=outage is None))
    except DatabaseError as error:
        return _database_down(explain(error))
    return HttpResponse(text, content_type=CONTENT_TYPE_LATEST)


def _database_down(cause: str) -> HttpResponse:
    """Answer 200, the only reply that Prometheus reads. No token can be checked, but this is no secret."""
    text = _exposition([GaugeReading("database_up", 0), GaugeReading("database_writable", 0)])
    return HttpResponse(f"# {cause}\n{text}", content_type=CONTENT_TYPE_LATEST)


def _all_readings(actor: Actor, is_writable: bool) -> Iterator[GaugeReading]:
    clusters = list(Cluster.objects.all())
    yield GaugeReading("database_up", 1)
    yield GaugeReading("database_writable", is_writable)
    yield GaugeReading("clusters", len(clusters))
    yield from _delivery_readings(actor)
    for cluster in clusters:
        yield from _cluster_readings(cluster)


def _exposition(readings: Iterable[GaugeReading]) -> str:
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}
    for name, value, labels in readings:
        if name not in gauges:
            gauges[name] = Gauge(name, GAUGE_HELP[name], labels, namespace="twinpath", registry=registry)
        if value is not None:
            series = gauges[name].labels(**labels) if labels else gauges[name]
            series.set(value)
    return generate_latest(registry).decode()


def _delivery_readings(actor: Actor) -> Iterator[GaugeReading]:
    for health in outbox.health(actor):
        labels = {"destination": health.name}
        yield GaugeReading("alert_delivery_failing", health.failing_since is not None, labels)
        yield GaugeReading("alerts_undelivered", health.waiting, labels)


def _cluster_readings(cluster: Cluster) -> Iterator[GaugeReading]:
    status = telemetry.status_of(cluster)
    readings = chain(
        _pool_readings(status),
        _serving_readings(status),
        _slo_readings("slo", Slo.model_validate(cluster.slo), {}),
        _class_readings(status),
        _health_readings(cluster, status),
        _scaling_readings(cluster),
        _control_loop_readings(cluster),
    )
    for reading in readings:
        yield reading._replace(labels={"cluster": cluster.name, "basis": status.basis, **reading.labels})


def _pool_readings(status: ClusterStatus) -> Iterator[GaugeReading]:
    figures = {
        "read_bytes_per_second": status.read_bytes_per_s,
        "read_backlog_seconds": status.read_backlog_s,
        "storage_nic_use_ratio": status.storage_nic_use,
        "compute_nic_use_ratio": status.compute_nic_use,
        "gpu_busy_ratio": status.gpu_busy,
        "kv_usage_ratio": status.kv_usage,
        "waiting_requests": status.waiting,
        "running_requests": status.running,
    }
    for role in status.shape.roles:
        for gauge, by_pool in figures.items():
            yield GaugeReading(gauge, by_pool.of(role), {"side": role})
        yield GaugeReading(
            "preemptions_per_second", status.traffic_of(role).preemptions_per_s, {"side": role}
        )


def _latency_readings(gauge: str, latency: Latency | None, labels: dict[str, str]) -> Iterator[GaugeReading]:
    if latency is not None:
        for statistic, value in latency.model_dump().items():
            yield GaugeReading(gauge, value, labels | {"statistic": statistic})


def _slo_readings(prefix: str, slo: Slo, labels: dict[str, str]) -> Iterator[GaugeReading]:
    """Yield the limits with their statistic as a label, so that each matches the latency that it bounds."""
    labels = labels | {"statistic": slo.statistic}
    yield GaugeReading(f"{prefix}_ttft_seconds", slo.ttft_s, labels)
    yield GaugeReading(f"{prefix}_tpot_seconds", slo.tpot_s, labels)


def _class_readings(status: ClusterStatus) -> Iterator[GaugeReading]:
    for name, figures in status.classes.items():
        labels = {"class": name}
        yield GaugeReading("class_requests_per_second", figures.requests_per_s, labels)
        yield GaugeReading("class_prompt_tokens_per_second", figures.prompt_tokens_per_s, labels)
        yield GaugeReading("class_output_tokens_per_second", figures.output_tokens_per_s, labels)
        yield from _slo_readings("class_slo", figures.slo, labels)
        yield GaugeReading("class_within_slo", figures.within_slo, labels)
        yield from _latency_readings("class_ttft_seconds", figures.ttft_s, labels)
        yield from _latency_readings("class_tpot_seconds", figures.tpot_s, labels)


def _serving_readings(status: ClusterStatus) -> Iterator[GaugeReading]:
    yield GaugeReading("requests_per_second", status.requests_per_s)
    yield GaugeReading("prompt_tokens_per_second", status.prompt_tokens_per_s)
    yield GaugeReading("output_tokens_per_second", status.output_tokens_per_s)
    yield GaugeReading("failed_transfers_per_second", status.failed_transfers_per_s)
    yield from _latency_readings("ttft_seconds", status.ttft_s, {})
    yield from _latency_readings("engine_ttft_seconds", status.engine_ttft_s, {})
    yield from _latency_readings("tpot_seconds", status.tpot_s, {})
    yield GaugeReading("kept_bytes_per_second", status.kept_bytes_per_s)
    for reason, count in status.queued_by_reason.items():
        yield GaugeReading("queued_requests", count, {"reason": reason})
    yield GaugeReading("hit_ratio", status.hit_rate)


def _health_readings(cluster: Cluster, status: ClusterStatus) -> Iterator[GaugeReading]:
    stale_nodes = [node for node in status.nodes if node.stale]
    yield GaugeReading("nodes", len(stale_nodes), {"state": "stale"})
    yield GaugeReading("nodes", len(status.nodes) - len(stale_nodes), {"state": "reporting"})
    yield GaugeReading("history_behind_seconds", status.history_behind_s)
    yield GaugeReading("samples_dropped", status.dropped.samples if status.dropped else 0)
    yield GaugeReading("diagnosis", 1, {"cause": status.diagnosis.cause})

    firing = alerts.firing().filter(cluster=cluster)
    for kind, count in firing.order_by().values_list("kind").annotate(Count("pk")):
        yield GaugeReading("alerts_firing", count, {"kind": kind})


def _scaling_readings(cluster: Cluster) -> Iterator[GaugeReading]:
    advice = scaling.latest(cluster, time.time())
    if advice is None:
        return
    for role, pool in advice.pools.items():
        yield GaugeReading("instances", pool.instances, {"side": role})
        yield GaugeReading("instances_drained", pool.drained, {"side": role})
        yield GaugeReading("instances_needed", pool.needed, {"side": role})
        yield GaugeReading("instances_advised", pool.advised, {"side": role})


def _control_loop_readings(cluster: Cluster) -> Iterator[GaugeReading]:
    prediction = drift.latest(cluster)
    if prediction is not None:
        for figure, value in prediction.drift.model_dump().items():
            yield GaugeReading("twin_drift_ratio", value, {"figure": figure})
    yield GaugeReading("plan_number", cluster.plans.values_list("number", flat=True).first())
    yield GaugeReading("policy_revision", cluster.policies.latest().number)
    yield GaugeReading("tick_age_seconds", telemetry.tick_age_s(cluster))
    yield GaugeReading("samples_waiting", telemetry.samples_waiting(cluster))
