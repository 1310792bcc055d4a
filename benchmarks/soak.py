"""Kills and pauses every kind of process at random, under load, and checks that nothing is harmed.

Run it as `make bench NAME=soak`, or for its options as `python -m benchmarks.soak --help`.
"""

import asyncio
import shutil
import time
from pathlib import Path
from typing import Annotated

import typer
from aiohttp import ClientSession

from agents.serving import bearer
from benchmarks.common import TargetResult, finish
from benchmarks.soaking import checks
from benchmarks.soaking.clients import Client
from benchmarks.soaking.deployment import START_WITHIN_S, Deployment
from benchmarks.soaking.injector import Injector
from benchmarks.soaking.record import Outage, Record
from benchmarks.soaking.recovery import Recovery, cluster_urls, read_what_is_kept, unmet_after
from benchmarks.soaking.schedule import ROUND, Fault, draw_faults
from benchmarks.soaking.tap import Tap
from benchmarks.soaking.watchers import watch_memory, watch_plans
from benchmarks.soaking.writers import Writers

CLIENTS = 32
"""Each client waits for its answer. With a few, all would soon wait on a paused engine, and the load stop."""
WRITERS = 3
RECOVER_WITHIN_S = 120
MAX_FAULTS = 1500
"""A longer soak would outlast the hour for which history keeps each second."""
MIN_FAULTS_FOR_MEMORY = 100
"""A shorter soak ends before the processes have warmed up."""
SHOWN_VIOLATIONS = 5
NEAR_S = 10
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


class Soak:
    def __init__(self, deployment: Deployment, api: ClientSession, session: ClientSession, seed: int) -> None:
        """`api` carries an admin's token, and `session` none."""
        self.record = Record()
        self._deployment = deployment
        self._api = api
        self._session = session
        self._seed = seed
        self._tap = Tap(deployment.web_ports, self.record)
        self._injector = Injector(deployment, session, self.record)
        self._writers = Writers(api, cluster_urls(deployment), self.record)

    async def run(self, faults: list[Fault]) -> None:
        deployment = self._deployment
        plans = self.record.plans
        plan_urls = [f"{url}/plan" for url in cluster_urls(deployment)]
        watching = [
            self._tap.serve(deployment.tap_port),
            self._injector.supervise(),
            watch_plans(self._api, plan_urls, "number", plans["the API"]),
            watch_plans(self._session, [f"{deployment.gateway_url}/health"], "plan", plans["the gateway"]),
        ]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in watching]
            unmet = await self._unmet_conditions_after(START_WITHIN_S)
            assert not unmet, f"Before any fault, it never became true that {unmet}."
            await self._inject_under_load(faults)
            self.record.unrecovered = await self._unmet_conditions_after(RECOVER_WITHIN_S)
            self.record.recovery_s = time.time() - self.record.outages[-1].ended_at
            self._tap.is_holding = True
            await read_what_is_kept(deployment, self._api, self.record, RECOVER_WITHIN_S)
            for task in tasks:
                task.cancel()

    async def _inject_under_load(self, faults: list[Fault]) -> None:
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            memory = group.create_task(watch_memory(self._deployment, self.record))
            for number in range(CLIENTS):
                streams = number % 2 == 0
                client = Client(self._session, self._deployment.gateway_url, streams, self._seed + number)
                group.create_task(client.run(self.record, stop))
            for number in range(WRITERS):
                group.create_task(self._writers.run_one(self._seed + number, stop))
            await self._injector.inject(faults)
            stop.set()
            memory.cancel()

    async def _unmet_conditions_after(self, within_s: float) -> list[str]:
        recovery = Recovery(self._deployment, self._api, self._writers, self.record)
        return await unmet_after(within_s, recovery.conditions())


async def soak(deployment: Deployment, faults: list[Fault], seed: int) -> Record:
    async with ClientSession(headers=bearer(deployment.admin_token)) as api, ClientSession() as session:
        run = Soak(deployment, api, session, seed)
        await run.run(faults)
    return run.record


def verdicts_on(record: Record) -> list[checks.Verdict]:
    verdicts = [
        checks.check_samples(record),
        checks.check_writes(record),
        checks.check_plans(record),
        checks.check_requests(record),
        checks.check_exits(record),
        checks.check_recovery(record),
    ]
    if len(record.outages) >= MIN_FAULTS_FOR_MEMORY:
        verdicts += [checks.check_memory(name, each) for name, each in record.footprints.items()]
    return verdicts


def describe_failures(verdicts: list[checks.Verdict], outages: list[Outage]) -> list[str]:
    """Return lines with the first violations of each check, and the faults that came just before each."""
    outages = sorted(outages, key=lambda outage: outage.began_at)
    start = outages[0].began_at
    lines = []
    for verdict in verdicts:
        for violation in verdict.violations[:SHOWN_VIOLATIONS]:
            at = violation.at or max(outage.ended_at for outage in outages)
            when = f"at {at - start:.1f} s" if violation.at else "at the end"
            lines.append(f"{verdict.name}, {when}: {violation.what}")
            lines += [
                f"    {fault.action} {fault.target} from {began_at - start:.1f} to {ended_at - start:.1f} s"
                for fault, began_at, ended_at in outages
                if began_at <= at and at - NEAR_S <= ended_at
            ]
        if len(verdict.violations) > SHOWN_VIOLATIONS:
            lines.append(f"{verdict.name}: {len(verdict.violations) - SHOWN_VIOLATIONS} more")
    return lines


def describe_faults(outages: list[Outage]) -> str:
    took_s = max(outage.ended_at for outage in outages) - min(outage.began_at for outage in outages)
    overlapping = [
        outage
        for outage in outages
        if any(other.began_at < outage.began_at < other.ended_at for other in outages)
    ]
    return f"{len(outages)} faults took {took_s:.0f} s, and {len(overlapping)} began during another."


@app.command()
def main(
    faults: Annotated[
        int,
        typer.Option(min=1, max=MAX_FAULTS, help=f"Every {ROUND} kill and pause each kind of process once."),
    ] = 200,
    seed: Annotated[int, typer.Option(help="The seed chooses the faults, their order and their times.")] = 1,
    logs: Annotated[
        Path | None, typer.Option(file_okay=False, help="Keep the processes' logs in this folder.")
    ] = None,
) -> None:
    """Kill and pause the processes of a control plane, its agents and its engines, under load."""
    print(f"The soak runs with --faults {faults} --seed {seed}.", flush=True)
    if logs:
        logs.mkdir(parents=True, exist_ok=True)
    with Deployment() as deployment:
        try:
            deployment.start_everything()
            record = asyncio.run(soak(deployment, draw_faults(faults, seed), seed))
        finally:
            for process in deployment.processes.values() if logs else ():
                shutil.copy(process.log, str(logs))
    verdicts = verdicts_on(record)
    print(describe_faults(record.outages))
    if failures := describe_failures(verdicts, record.outages):
        print(f"The soak failed with --faults {faults} --seed {seed}.", *failures, sep="\n")
    finish([TargetResult(each.name, each.figure, each.goal, met=not each.violations) for each in verdicts])


if __name__ == "__main__":
    app()
