"""Probes every instance, takes out the dead and puts back the living, and reads prefill's counters."""

import asyncio
import logging
import time
from collections import Counter
from contextlib import suppress

from aiohttp import ClientError, ClientSession

from agents.collectors.series import parse
from agents.gateway.delivery import Delivery
from agents.gateway.legs import KEY_REFUSED, PROBE_TIMEOUT, get_text, url_of
from agents.gateway.orders import Orders
from agents.gateway.serving_cluster import ServingCluster
from agents.gateway.stalls import StallDetector
from twin.scheduling.dispatcher import EngineHealth
from twin.specs.topology import InstanceSpec

log = logging.getLogger(__name__)
EVERY_S = 1
MOST_PROBES_PER_S = 50
STRIKES = 3
_BY_SOURCE = "vllm_prompt_tokens_cached_by_source_total"


class Health:
    def __init__(self, session: ClientSession, orders: Orders, delivery: Delivery, stall_s: float) -> None:
        self._session = session
        self._orders = orders
        self._delivery = delivery
        self._stalls = StallDetector(session, stall_s)
        self._strikes = Counter[str | None]()
        """Failed probes in a row, by URL, so that an instance starts afresh at a new address."""
        self._from_peers: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            if pool := self._orders.pool:
                await self.check(pool)
            await asyncio.sleep(max(EVERY_S, len(pool.instances) / MOST_PROBES_PER_S if pool else 0))

    async def check(self, pool: ServingCluster) -> None:
        """Probe every instance once, and review whether the p2p tier delivers."""
        self._stalls.review(pool)
        instances = pool.to_probe()
        self._strikes = Counter({each.url: self._strikes[each.url] for each in instances})
        await asyncio.gather(*(self._probe(pool, each) for each in instances))
        changed = self._delivery.review(time.monotonic()) if pool.abilities.p2p else self._delivery.reset()
        if changed:
            log.warning("the second path: %s", self._delivery.failure or "it gets another try")
            pool.set_path_failure(self._delivery.failure)

    async def _probe(self, pool: ServingCluster, instance: InstanceSpec) -> None:
        name = instance.name
        if await get_text(self._session, instance, "/health") is None:
            self._strikes[instance.url] += 1
            if self._strikes[instance.url] >= STRIKES:
                pool.abandon(instance, "has stopped answering")
            return
        del self._strikes[instance.url]
        if self._stalls.has_stalled(instance):
            pool.abandon(instance, f"has hung: it has made no progress in {self._stalls.stall_s:g} s")
            return
        if name in pool.dispatcher.unhealthy and await self._refuses_key(instance):
            pool.take_out(instance, EngineHealth.DEAD, KEY_REFUSED)
            return
        pool.put_back(instance)
        if instance.role == "prefill" and pool.abilities.p2p:
            series = parse(await get_text(self._session, instance, "/metrics") or "", {_BY_SOURCE})
            if counts := [each.value for each in series if ("source", "p2p") in each.labels]:
                self._delivery.received(max(0, sum(counts) - self._from_peers.get(name, sum(counts))))
                self._from_peers[name] = sum(counts)

    async def _refuses_key(self, instance: InstanceSpec) -> bool:
        """Ask for the list of models, because /health needs no key."""
        with suppress(ClientError, TimeoutError):
            url = url_of(instance, "/v1/models")
            async with self._session.get(url, timeout=PROBE_TIMEOUT, allow_redirects=False) as response:
                return response.status == 401
        return False
