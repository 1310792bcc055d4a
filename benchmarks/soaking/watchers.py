"""Watches the plan's number, and the memory of the processes that are never killed."""

import asyncio
import time
from itertools import cycle

import psutil
from aiohttp import ClientSession

from benchmarks.soaking.calls import get_json
from benchmarks.soaking.deployment import Deployment
from benchmarks.soaking.record import Footprint, PlanSighting, Record
from benchmarks.soaking.schedule import NEVER_KILLED

PLAN_EVERY_S = 0.25
MEMORY_EVERY_S = 1


async def watch_plans(session: ClientSession, urls: list[str], key: str, seen: list[PlanSighting]) -> None:
    """Ask the URLs by turns. Each answer comes before the next question, so their order is certain."""
    for url in cycle(urls):
        if page := await get_json(session, url):
            seen.append(PlanSighting(page[key], time.time()))
        await asyncio.sleep(PLAN_EVERY_S)


async def watch_memory(deployment: Deployment, record: Record) -> None:
    while True:
        for name in NEVER_KILLED:
            popen = deployment.processes[name].popen
            if popen.poll() is None:
                process = psutil.Process(popen.pid)
                record.footprints[name].append(Footprint(process.memory_info().rss, process.num_fds()))
        await asyncio.sleep(MEMORY_EVERY_S)
