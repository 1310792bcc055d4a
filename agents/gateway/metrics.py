"""The gateway's series for Prometheus. No label's value comes from a client, so their number is bounded."""

from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from agents.gateway.errors import EngineFailure
from agents.gateway.plan_store import PlanStore
from agents.gateway.served import ServedRequest
from agents.gateway.serving_cluster import ServingCluster
from twin.scheduling.peers import own_loads

PREFIX = "twinpath_gateway_"
_WAIT_BUCKETS_S = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)
_TPOT_BUCKETS_S = (0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1)
_RATIO_BUCKETS = (0.5, 0.7, 0.85, 0.95, 1.05, 1.15, 1.3, 2)


class _ServedSeries(NamedTuple):
    prompt_tokens: Counter
    estimated_tokens: Counter
    cached_tokens: Counter
    output_tokens: Counter
    queue: Histogram
    ttft: Histogram
    tpot: Histogram
    ratio: Histogram

    def labelled(self, cluster: str, class_name: str) -> "_ServedSeries":
        series: list[Any] = [metric.labels(cluster, class_name) for metric in self]
        return _ServedSeries(*series)


class GatewayMetrics:
    def __init__(self, clusters: list[PlanStore], held_bytes: Callable[[], float], budget_bytes: int) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_ClusterGauges(clusters))
        ProcessCollector(registry=self._registry)
        self._gauge("held_bytes", "Bytes of requests and answers in memory").set_function(held_bytes)
        self._gauge("held_bytes_limit", "The budget for those bytes").set(budget_bytes)

        self._requests = self._counter(
            "requests", "Requests that have ended", "cluster", "api", "class", "status"
        )
        self._failures = self._counter(
            "engine_failures", "Tries that an instance did not serve", "cluster", "engine_instance", "kind"
        )
        served_metrics = _ServedSeries(
            prompt_tokens=self._class_counter("prompt_tokens", "Prompt tokens"),
            estimated_tokens=self._class_counter("estimated_prompt_tokens", "Their estimate on arrival"),
            cached_tokens=self._class_counter("cached_tokens", "Prompt tokens that came from a cache"),
            output_tokens=self._class_counter("output_tokens", "Generated tokens"),
            queue=self._histogram("queue_seconds", "The wait for a placement", _WAIT_BUCKETS_S),
            ttft=self._histogram("ttft_seconds", "The time to the first token", _WAIT_BUCKETS_S),
            tpot=self._histogram("tpot_seconds", "The time for each further token", _TPOT_BUCKETS_S),
            ratio=self._histogram("estimate_ratio", "A prompt's estimate over its count", _RATIO_BUCKETS),
        )
        # To find a series by its labels takes several times as long as to update it.
        self._series_of = cache(served_metrics.labelled)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def count_request(self, cluster: str, api: str, class_name: str, status: int) -> None:
        self._requests.labels(cluster, api, class_name, status).inc()

    def count_failure(self, cluster: str, failure: EngineFailure) -> None:
        self._failures.labels(cluster, failure.instance.name, failure.kind.name.lower()).inc()

    def count_served(self, cluster: str, served: ServedRequest) -> None:
        series = self._series_of(cluster, served.class_name or "")
        series.queue.observe(served.placed_at - served.arrived_at)
        if served.ttft_s is not None:
            series.ttft.observe(served.ttft_s)
        if served.tpot_s is not None:
            series.tpot.observe(served.tpot_s)
        if served.prompt_tokens:
            series.prompt_tokens.inc(served.prompt_tokens)
            series.estimated_tokens.inc(served.prompt.tokens)
            series.ratio.observe(served.prompt.tokens / served.prompt_tokens)
        if served.cached_tokens is not None:
            series.cached_tokens.inc(served.cached_tokens)
        if served.output_tokens is not None:
            series.output_tokens.inc(served.output_tokens)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(PREFIX + name, meaning, registry=self._registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(PREFIX + name, meaning, labels, registry=self._registry)

    def _class_counter(self, name: str, meaning: str) -> Counter:
        return self._counter(name, meaning, "cluster", "class")

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(
            PREFIX + name, meaning, ("cluster", "class"), registry=self._registry, buckets=buckets
        )


class _ClusterGauges(Collector):
    """These are read at each scrape. Prometheus has its own `instance` label, hence `engine_instance`."""

    def __init__(self, clusters: list[PlanStore]) -> None:
        self._clusters = clusters

    def collect(self) -> Iterable[GaugeMetricFamily]:
        plan = _family("plan", "The number of the plan in force")
        peers = _family("peers", "The cluster's other gateways")
        queued = _family("queued_requests", "Requests that wait for a placement", "reason")
        placed = _family("placed_requests", "Requests that an instance has", "engine_instance", "role")
        in_service = _family("in_service", "1 if an instance is given requests", "engine_instance", "role")
        for plans in self._clusters:
            name = plans.cluster_name
            cluster = plans.cluster
            if cluster is None:
                continue
            plan.add_metric([name], cluster.dispatcher.plan.number)
            peers.add_metric([name], plans.peers.count)
            for reason, requests in cluster.dispatcher.queue().items():
                queued.add_metric([name, reason], requests)
            for labels, requests, is_in_service in _instances_of(cluster):
                placed.add_metric([name, *labels], requests)
                in_service.add_metric([name, *labels], is_in_service)
        return [plan, peers, queued, placed, in_service]


def _family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, meaning, labels=["cluster", *labels])


def _instances_of(cluster: ServingCluster) -> Iterator[tuple[list[str], int, bool]]:
    """Yield (name and role, this gateway's requests, whether it is in service) for each instance."""
    ledger = cluster.dispatcher.ledger
    requests = Tally[str]()
    for load in own_loads(ledger):
        requests[load.instance] += load.requests
    for role, pool in ledger.pools.items():
        for instance in pool.instances:
            yield [instance.name, role], requests[instance.name], instance.in_service
