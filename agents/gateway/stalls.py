"""Finds a vLLM engine whose core has hung, as on a stuck GPU. Its /health goes on answering 200.

SGLang needs none of this, because its /health runs a generation.
"""

import asyncio
import time

from aiohttp import ClientSession

from agents.collectors.series import Series, parse
from agents.gateway.canary import send_canary
from agents.gateway.legs import get_text
from agents.gateway.serving_cluster import ServingCluster
from twin.scheduling.engine_map import MappedEngine
from twin.specs.topology import InstanceSpec

QUIET_SHARE = 1 / 6
"""The share of `stall_s` for which an engine may finish nothing before its metrics are watched."""
RECHECK_S = 1
_ACTIVITY = {
    "vllm_generation_tokens_total",
    "vllm_prompt_tokens_total",
    "vllm_kv_cache_usage_perc",
    "vllm_num_requests_running",
    "vllm_num_requests_waiting",
}
_Address = tuple[str | None, int]
"""An engine's URL and rank."""


class StallDetector:
    """An engine has stalled if, for `stall_s`, it does not serve a canary and its metrics do not move.

    Neither sign is enough alone. A busy engine queues the canary, but its metrics move. One whose requests
    all wait for KV has still metrics, but it serves the canary, or at least counts it as waiting.
    """

    def __init__(self, session: ClientSession, stall_s: float) -> None:
        self.stall_s = stall_s
        self._session = session
        self._quiet_s = QUIET_SHARE * stall_s
        self._examinations: dict[_Address, asyncio.Task[None]] = {}
        self._stalled = set[_Address]()

    def has_stalled(self, instance: InstanceSpec) -> bool:
        return any(url == instance.url for url, _ in self._stalled)

    def review(self, pool: ServingCluster) -> None:
        """Start to examine each engine that has requests, but has finished none lately."""
        urls = {instance.url for instance in pool.to_probe()}
        for (url, rank), examination in list(self._examinations.items()):
            if examination.done() or url not in urls:
                examination.cancel()
                del self._examinations[url, rank]
        for engine in pool.waited_on():
            served_at = pool.last_served_at(engine)
            is_quiet = served_at is None or time.monotonic() > served_at + self._quiet_s
            if is_quiet and engine.instance.engine == "vllm" and _address(engine) not in self._examinations:
                self._examinations[_address(engine)] = asyncio.create_task(self._examine(pool, engine))

    async def _examine(self, pool: ServingCluster, engine: MappedEngine) -> None:
        """Return when the engine shows a sign of life. One with no metrics cannot be judged."""
        served_at = pool.last_served_at(engine)
        before = await self._activity(engine)
        await asyncio.sleep(self._quiet_s)
        if not before or pool.last_served_at(engine) != served_at or await self._activity(engine) != before:
            return
        canary = asyncio.create_task(send_canary(self._session, engine))
        try:
            await asyncio.wait([canary], timeout=self.stall_s)
            while not canary.done() and await self._activity(engine) == before:
                self._stalled.add(_address(engine))
                await asyncio.wait([canary], timeout=RECHECK_S)
        finally:
            self._stalled.discard(_address(engine))
            canary.cancel()

    async def _activity(self, engine: MappedEngine) -> set[Series]:
        series = parse(await get_text(self._session, engine.instance, "/metrics") or "", _ACTIVITY)
        if engine.instance.dp == 1:
            return set(series)
        return {each for each in series if ("engine", str(engine.rank)) in each.labels}


def _address(engine: MappedEngine) -> _Address:
    return engine.instance.url, engine.rank
