"""Waits until a deployment works in every part, with no help, and reads what its control plane has kept."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import ClientSession

from benchmarks.soaking.calls import answers, get_json
from benchmarks.soaking.checks import check_samples
from benchmarks.soaking.deployment import CLUSTER, ENGINES, Deployment
from benchmarks.soaking.record import Record, StoredPolicy, WriteOutcome
from benchmarks.soaking.schedule import TARGETS, Kind
from benchmarks.soaking.writers import Writers

POLL_S = 0.25
PAGE_ITEMS = 1000
HISTORY_MARGIN_S = 60
SOURCES = len(TARGETS[Kind.AGENT]) + 1
"""The gateway sends samples too."""
SUMMED_FIGURES = ("nodes_reporting", "read_bytes_per_s", "asked_bytes_per_s")
Condition = Callable[[], Awaitable[bool]]


async def unmet_after(within_s: float, conditions: dict[str, Condition]) -> list[str]:
    """Wait until each condition has held once, and return the words of those that did not in time."""
    deadline = time.monotonic() + within_s
    unmet = dict(conditions)
    while True:
        unmet = {words: holds for words, holds in unmet.items() if not await holds()}
        if not unmet or time.monotonic() > deadline:
            return list(unmet)
        await asyncio.sleep(POLL_S)


class Recovery:
    """Only what happens after this object is made counts as a sign of life."""

    def __init__(self, deployment: Deployment, api: ClientSession, writers: Writers, record: Record) -> None:
        self._deployment = deployment
        self._api = api
        self._writers = writers
        self._record = record
        self._since = time.time()
        self._written_through = set[str]()

    def conditions(self) -> dict[str, Condition]:
        return {
            "each web process is ready": self._webs_are_ready,
            "each web process takes a write": self._webs_take_writes,
            "the clock sends tasks, and each worker finishes one": self._celery_works,
            "each agent's new samples are acknowledged": self._agents_report,
            "the live view has every node and engine": self._live_view_is_whole,
            "the gateway follows a plan of the newest policy": self._gateway_follows,
            "the gateway has every engine in service, and no request left over": self._gateway_is_idle,
        }

    async def _webs_are_ready(self) -> bool:
        return all([await answers(self._api, f"{url}/readyz") for url in self._deployment.urls])

    async def _webs_take_writes(self) -> bool:
        urls = set(cluster_urls(self._deployment))
        for url in urls - self._written_through:
            if (await self._writers.write(url)).outcome is WriteOutcome.ACKNOWLEDGED:
                self._written_through.add(url)
        return self._written_through == urls

    async def _celery_works(self) -> bool:
        heartbeats = map(self._deployment.heartbeat, TARGETS[Kind.CLOCK] + TARGETS[Kind.WORKER])
        return all(path.exists() and path.stat().st_mtime > self._since for path in heartbeats)

    async def _agents_report(self) -> bool:
        samples = self._record.samples.items()
        fresh = {key.source for key, each in samples if each.is_acknowledged and each.taken_at > self._since}
        return len(fresh) == SOURCES

    async def _live_view_is_whole(self) -> bool:
        status = await self._get("status")
        if not status or (status["at"] or 0) < self._since:
            return False
        live_nodes = [each for each in status["nodes"] if not each["stale"]]
        ready_instances = [each for each in status["instances"] if each["state"] == "ready"]
        return len(live_nodes) == len(ready_instances) == len(ENGINES)

    async def _gateway_follows(self) -> bool:
        if len(self._written_through) < len(self._deployment.urls):
            return False
        policy = await self._get("policy")
        plan = await self._get("plan")
        health = await self._gateway_health()
        if not (policy and plan and health):
            return False
        return bool(plan["wanted"]["beta_s"] == policy["beta_s"] and health["plan"] == plan["number"])

    async def _gateway_is_idle(self) -> bool:
        health = await self._gateway_health()
        return bool(health and health["out_of_service"] == health["in_flight"] == 0)

    async def _gateway_health(self) -> Any:
        return await get_json(self._api, f"{self._deployment.gateway_url}/health")

    async def _get(self, route: str) -> Any:
        return await get_json(self._api, f"{cluster_urls(self._deployment)[0]}/{route}")


def cluster_urls(deployment: Deployment) -> list[str]:
    return [f"{url}/api/v1/clusters/{CLUSTER}" for url in deployment.urls]


async def read_what_is_kept(
    deployment: Deployment, api: ClientSession, record: Record, within_s: float
) -> None:
    """Read the policy's past, and history once that has caught up. The agents must be held back."""
    cluster_url = cluster_urls(deployment)[0]

    async def history_is_whole() -> bool:
        record.history = await _sums_of_history(api, cluster_url, record)
        return not check_samples(record).violations

    await unmet_after(within_s, {"history is whole": history_is_whole})
    record.revisions = [
        StoredPolicy(each["revision"], each["policy"].get("beta_s"))
        for each in await _every_item(api, f"{cluster_url}/policy/revisions")
    ]
    record.audited = [
        StoredPolicy(each["revision"], each["after"].get("beta_s"))
        for each in await _every_item(api, f"{deployment.urls[0]}/api/v1/audit")
        if each["action"] == "policy.change"
    ]


async def _sums_of_history(api: ClientSession, cluster_url: str, record: Record) -> dict[str, float]:
    """Each point stands for one second, so its rates are amounts."""
    first = int(min(sample.taken_at for sample in record.samples.values())) - HISTORY_MARGIN_S
    sums = defaultdict[str, float](float)
    for since in range(first, int(time.time()) + HISTORY_MARGIN_S, PAGE_ITEMS):
        history = await get_json(api, f"{cluster_url}/telemetry", since=since, until=since + PAGE_ITEMS)
        for point in history["points"] if history else ():
            for figure in SUMMED_FIGURES:
                for role, amount in point[figure].items():
                    sums[f"{figure}.{role}"] += amount or 0
    return sums


async def _every_item(api: ClientSession, url: str) -> list[Any]:
    items: list[Any] = []
    while True:
        async with api.get(url, params={"limit": PAGE_ITEMS, "offset": len(items)}) as reply:
            reply.raise_for_status()
            page = await reply.json()
        items += page["items"]
        if len(items) >= page["count"]:
            return items
