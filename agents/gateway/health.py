"""Probes every instance. It takes a failed one out of service, and puts it back when it answers."""

import asyncio
import logging
import time
from collections import Counter

from aiohttp import ClientSession

from agents.collectors.series import parse
from agents.gateway.engine_client import KEY_REFUSED, get_text, refuses_key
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
    def __init__(self, session: ClientSession, plans: PlanStore, p2p: P2pMonitor, stall_s: float) -> None:
        self._session = session
        self._plans = plans
        self._p2p = p2p
        self._stalls = StallDetector(session, stall_s)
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
        self._stalls.review(cluster)
        instances = cluster.to_probe()
        self._failed_probes = Counter({each.url: self._failed_probes[each.url] for each in instances})
        await asyncio.gather(*(self._probe(cluster, instance) for instance in instances))
        self._review_p2p(cluster)

    async def _probe(self, cluster: ServingCluster, instance: InstanceSpec) -> None:
        if await get_text(self._session, instance, "/health") is None:
            self._failed_probes[instance.url] += 1
            if self._failed_probes[instance.url] >= FAILURE_THRESHOLD:
                cluster.abandon(instance, "has stopped answering")
            return
        del self._failed_probes[instance.url]
        if self._stalls.has_stalled(instance):
            cluster.abandon(instance, f"has hung: it has made no progress in {self._stalls.stall_s:g} s")
            return
        if instance.name in cluster.dispatcher.unhealthy and await refuses_key(self._session, instance):
            cluster.take_out(instance, EngineHealth.DEAD, KEY_REFUSED)
            return
        cluster.put_back(instance)
        if instance.role == "prefill" and cluster.capabilities.p2p:
            await self._read_p2p_counter(instance)

    async def _read_p2p_counter(self, instance: InstanceSpec) -> None:
        metrics = await get_text(self._session, instance, "/metrics")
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
