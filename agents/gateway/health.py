"""Probes every instance. It takes a failed one out of service, and puts it back when it answers."""

import asyncio
import logging
import time
from collections import Counter
from http import HTTPStatus

from agents.collectors.series import parse
from agents.gateway.engine_client import EngineClient
from agents.gateway.engine_errors import KEY_REFUSED
from agents.gateway.p2p_monitor import P2pMonitor
from agents.gateway.plan_store import PlanStore
from agents.gateway.serving_cluster import ServingCluster
from agents.gateway.stalls import StallDetector
from twin.scheduling.health import EngineHealth
from twin.specs.topology import InstanceSpec

log = logging.getLogger(__name__)
MIN_INTERVAL_S = 1
MAX_PROBES_PER_S = 50
FAILURE_THRESHOLD = 3
"""An instance is dead after this many failed probes in a row."""
_CACHED_TOKENS_BY_SOURCE = "vllm_prompt_tokens_cached_by_source_total"


class HealthChecker:
    def __init__(self, engines: EngineClient, plans: PlanStore, p2p: P2pMonitor, stall_s: float) -> None:
        self._engines = engines
        self._plans = plans
        self._p2p = p2p
        self._stalls = StallDetector(engines, stall_s)
        self._failed_probes = Counter[str | None]()
        """Failed probes in a row are counted by URL, so that an instance starts afresh at a new address."""
        self._p2p_totals: dict[str, float] = {}
        """Each prefill instance's counter of tokens from a peer last had this value."""

    async def run(self) -> None:
        while True:
            instance_count = 0
            if cluster := self._plans.cluster:
                await self.check(cluster)
                instance_count = len(cluster.instances)
            await asyncio.sleep(max(MIN_INTERVAL_S, instance_count / MAX_PROBES_PER_S))

    async def check(self, cluster: ServingCluster) -> None:
        """Probe every instance once, and review whether the p2p tier delivers."""
        instances = self._instances_to_probe(cluster)
        self._stalls.review(cluster, instances)
        self._failed_probes = Counter({each.url: self._failed_probes[each.url] for each in instances})
        await asyncio.gather(*(self._probe(cluster, instance) for instance in instances))
        self._review_p2p(cluster)

    def _instances_to_probe(self, cluster: ServingCluster) -> list[InstanceSpec]:
        """Return the cluster's instances, and any former ones on which a request still waits."""
        waited_on = [call.engine.instance for call in self._engines.open_calls]
        every = [*waited_on, *cluster.instances.values()]
        return list({(instance.name, instance.url): instance for instance in every}.values())

    async def _probe(self, cluster: ServingCluster, instance: InstanceSpec) -> None:
        if not await self._answers(instance):
            self._failed_probes[instance.url] += 1
            if self._failed_probes[instance.url] >= FAILURE_THRESHOLD:
                self._abandon(cluster, instance, "has stopped answering")
            return
        del self._failed_probes[instance.url]
        if self._stalls.has_stalled(instance):
            cause = f"has hung: it has made no progress in {self._stalls.stall_s:g} s"
            self._abandon(cluster, instance, cause)
            return
        # vLLM's /health needs no key, so it cannot show that the key is wrong.
        is_out = instance.name in cluster.dispatcher.unhealthy
        if is_out and await self._engines.status_of(instance, "/v1/models") == HTTPStatus.UNAUTHORIZED:
            cluster.take_out(instance, EngineHealth.DEAD, KEY_REFUSED)
            return
        cluster.put_back(instance)
        if instance.role == "prefill" and cluster.capabilities.p2p:
            await self._read_p2p_counter(instance)

    async def _answers(self, instance: InstanceSpec) -> bool:
        if instance.engine != "sglang":
            return await self._engines.status_of(instance, "/health") == HTTPStatus.OK
        # SGLang's /health would have an idle engine generate a token at every probe.
        status = await self._engines.status_of(instance, "/v1/models")
        return status in (HTTPStatus.OK, HTTPStatus.UNAUTHORIZED)

    def _abandon(self, cluster: ServingCluster, instance: InstanceSpec, cause: str) -> None:
        """Take out an instance that will not answer, and end every wait on it."""
        cluster.take_out(instance, EngineHealth.DEAD, cause)
        for call in self._engines.open_calls:
            if call.engine.instance.url == instance.url:
                call.abandon()

    async def _read_p2p_counter(self, instance: InstanceSpec) -> None:
        metrics = await self._engines.get_text(instance, "/metrics")
        series = parse(metrics or "", {_CACHED_TOKENS_BY_SOURCE})
        rank_totals = [each.value for each in series if ("source", "p2p") in each.labels]
        if not rank_totals:
            return
        total = sum(rank_totals)
        previous_total = self._p2p_totals.get(instance.name, total)
        self._p2p.add_received(max(0, total - previous_total))
        self._p2p_totals[instance.name] = total

    def _review_p2p(self, cluster: ServingCluster) -> None:
        has_changed = self._p2p.review(time.monotonic()) if cluster.capabilities.p2p else self._p2p.reset()
        if has_changed:
            log.warning("the second path: %s", self._p2p.failure or "it gets another try")
            cluster.set_path_failure(self._p2p.failure)
