"""Kills and pauses a deployment's processes, and restarts any that ends, as systemd or a kubelet would."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

import psutil
from aiohttp import ClientSession

from benchmarks.soaking.calls import answers
from benchmarks.soaking.deployment import START_WITHIN_S, Deployment
from benchmarks.soaking.reaper import kill_all
from benchmarks.soaking.record import Exit, Outage, Record
from benchmarks.soaking.schedule import ENGINE_KINDS, Action, Fault

POLL_S = 0.1
SUPERVISE_EVERY_S = 0.5


class Injector:
    """A pool's engines take turns at faults, so a pair of engines lives at every moment.

    Any other process may be hit again while it is still starting.
    """

    def __init__(self, deployment: Deployment, session: ClientSession, record: Record) -> None:
        self._deployment = deployment
        self._session = session
        self._record = record
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._under_fault = set[str]()
        self._started_at = dict.fromkeys(deployment.processes, time.time())

    async def inject(self, faults: list[Fault]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for fault in faults:
                tasks.create_task(self._inject_when_due(fault))

    async def supervise(self) -> None:
        while True:
            for name in self._deployment.processes.keys() - self._under_fault:
                self._restart_if_ended(name)
            await asyncio.sleep(SUPERVISE_EVERY_S)

    async def _inject_when_due(self, fault: Fault) -> None:
        await asyncio.sleep(fault.due_s)
        is_engine = fault.kind in ENGINE_KINDS
        async with self._turns[fault.kind if is_engine else fault.target]:
            self._restart_if_ended(fault.target)
            self._under_fault.add(fault.target)
            began_at = time.time()
            family = self._deployment.stop(fault.target)
            if fault.action is Action.KILL:
                await self._kill(fault, family)
            else:
                await _pause(fault, family)
            self._under_fault.remove(fault.target)
            self._record.outages.append(Outage(fault, began_at, time.time()))
            if is_engine:
                await self._wait_for_engine(fault.target)

    async def _kill(self, fault: Fault, family: list[psutil.Process]) -> None:
        kill_all(family)
        await asyncio.sleep(fault.outage_s)
        # PostgreSQL does not start while a former process still has its shared memory.
        while any(map(is_alive, family)):
            await asyncio.sleep(POLL_S)
        self._deployment.processes[fault.target].popen.wait()
        self._restart(fault.target)

    async def _wait_for_engine(self, name: str) -> None:
        async with asyncio.timeout(START_WITHIN_S):
            while not await answers(self._session, f"{self._deployment.engine_urls[name]}/health"):
                await asyncio.sleep(POLL_S)

    def _restart_if_ended(self, name: str) -> None:
        status = self._deployment.processes[name].popen.poll()
        if status is not None:
            self._record.exits.append(Exit(name, status, self._started_at[name], time.time()))
            self._restart(name)

    def _restart(self, name: str) -> None:
        self._started_at[name] = time.time()
        self._deployment.restart(name)


async def _pause(fault: Fault, family: list[psutil.Process]) -> None:
    await asyncio.sleep(fault.outage_s)
    for member in reversed(family):
        with suppress(psutil.NoSuchProcess):
            member.resume()


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
