"""Finds an engine whose core has hung, as on a stuck GPU. Its web server still answers the probes."""

import asyncio
import time
from typing import NamedTuple, Self

from agents.collectors.series import Series, parse
from agents.gateway.canary import send_canary
from agents.gateway.engine_client import EngineClient
from agents.gateway.serving_cluster import ServingCluster
from agents.tasks import start_job
from twin.scheduling.engine_map import MappedEngine
from twin.specs.topology import InstanceSpec

QUIET_SHARE = 1 / 6
"""An engine's metrics are watched once it has finished nothing for this share of `stall_s`."""
RECHECK_S = 1
_ACTIVITY_METRICS = {
    "vllm_generation_tokens_total",
    "vllm_prompt_tokens_total",
    "vllm_kv_cache_usage_perc",
    "vllm_num_requests_running",
    "vllm_num_requests_waiting",
}


class _EngineAddress(NamedTuple):
    url: str | None
    rank: int

    @classmethod
    def of(cls, engine: MappedEngine) -> Self:
        return cls(engine.instance.url, engine.rank)


class StallDetector:
    """A vLLM engine has stalled if, for `stall_s`, it does not serve a canary and its metrics do not move.

    Neither sign is enough alone. A busy engine queues the canary, but its metrics move. The metrics of one
    whose requests all wait for KV stand still, but it serves the canary, or at least counts it as waiting.
    """

    def __init__(self, engines: EngineClient, stall_s: float) -> None:
        self.stall_s = stall_s
        self._engines = engines
        self._quiet_s = QUIET_SHARE * stall_s
        self._checks: dict[_EngineAddress, asyncio.Task[None]] = {}
        self._stalled = set[_EngineAddress]()

    def has_stalled(self, instance: InstanceSpec) -> bool:
        return any(address.url == instance.url for address in self._stalled)

    def review(self, cluster: ServingCluster, probed: list[InstanceSpec]) -> None:
        """Start to check each engine that has requests, but has finished none lately."""
        urls = {instance.url for instance in probed}
        for address, check in list(self._checks.items()):
            if check.done() or address.url not in urls:
                check.cancel()
                del self._checks[address]
        for engine in [call.engine for call in self._engines.open_calls]:
            address = _EngineAddress.of(engine)
            served_at = cluster.last_served_at(engine)
            is_quiet = served_at is None or time.monotonic() > served_at + self._quiet_s
            if is_quiet and address not in self._checks:
                watch = self._check_sglang if engine.instance.engine == "sglang" else self._check_vllm
                self._checks[address] = start_job(watch(cluster, engine))

    async def _check_sglang(self, cluster: ServingCluster, engine: MappedEngine) -> None:
        """Return when the engine shows a sign of life. Its canary succeeds on any request's token."""
        served_at = cluster.last_served_at(engine)
        await asyncio.sleep(self._quiet_s)
        if cluster.last_served_at(engine) != served_at:
            return
        address = _EngineAddress.of(engine)
        verdict = asyncio.get_running_loop().call_later(self.stall_s, self._stalled.add, address)
        try:
            while await send_canary(self._engines, engine):
                await asyncio.sleep(RECHECK_S)
        finally:
            verdict.cancel()
            self._stalled.discard(address)

    async def _check_vllm(self, cluster: ServingCluster, engine: MappedEngine) -> None:
        """Return when the engine shows a sign of life. An engine with no metrics cannot be judged."""
        served_at = cluster.last_served_at(engine)
        activity = await self._activity(engine)
        await asyncio.sleep(self._quiet_s)
        if not activity or cluster.last_served_at(engine) != served_at:
            return
        if await self._activity(engine) != activity:
            return
        address = _EngineAddress.of(engine)
        canary = start_job(send_canary(self._engines, engine))
        try:
            await asyncio.wait([canary], timeout=self.stall_s)
            while not canary.done() and await self._activity(engine) == activity:
                self._stalled.add(address)
                await asyncio.wait([canary], timeout=RECHECK_S)
        finally:
            self._stalled.discard(address)
            canary.cancel()

    async def _activity(self, engine: MappedEngine) -> set[Series]:
        metrics = await self._engines.get_text(engine.instance, "/metrics")
        series = parse(metrics or "", _ACTIVITY_METRICS)
        if engine.instance.dp == 1:
            return set(series)
        return {each for each in series if ("engine", str(engine.rank)) in each.labels}
