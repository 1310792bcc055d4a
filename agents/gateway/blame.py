"""Decides whether a failed request counts against its engine.

A bad request can make a healthy engine answer 500, or drop its connection. So an instance is taken out only
on evidence that no client controls: it is down, it fails a canary, or another serves the very same request.
"""

import asyncio
from collections import Counter
from contextlib import suppress

from agents.gateway.canary import send_canary
from agents.gateway.engine_client import EngineClient
from agents.gateway.errors import EngineFailure, FailureKind
from agents.gateway.placement import Placement
from agents.gateway.serving_cluster import ServingCluster
from agents.tasks import start_job
from twin.scheduling.engine_map import MappedEngine
from twin.scheduling.health import EngineHealth

SUSPICIOUS_FAILURES = 3
"""An instance that fails this many requests in a row is reported, and is sent a canary."""
CANARY_TIMEOUT_S = 60


class Blame:
    def __init__(self, engines: EngineClient) -> None:
        self._engines = engines
        self._failed_in_a_row = Counter[str]()
        self._canaries: dict[str, asyncio.Task[None]] = {}

    def failed(
        self, cluster: ServingCluster, placement: Placement, failure: EngineFailure, is_repeat: bool
    ) -> None:
        """Take note of a failed attempt. It is a repeat if the same request has failed there before."""
        name = failure.instance.name
        if failure.kind in (FailureKind.DOWN, FailureKind.BROKEN):
            self._take_out(cluster, failure)
        elif failure.kind is FailureKind.UNEXPLAINED and not is_repeat:
            self._failed_in_a_row[name] += 1
            if self._failed_in_a_row[name] >= SUSPICIOUS_FAILURES:
                cluster.report_failure(failure.instance, failure.cause)
                self._start_canary(cluster, placement.engines[failure.instance.role])

    def served(self, cluster: ServingCluster, placement: Placement, earlier: list[EngineFailure]) -> None:
        """Take note of a served request, which shows that its earlier failures were not its own fault."""
        names = [engine.instance.name for engine in placement.engines.values()]
        for name in names:
            self._failed_in_a_row.pop(name, None)
        for failure in earlier:
            if failure.kind is FailureKind.UNEXPLAINED and failure.instance.name in names:
                cluster.report_failure(failure.instance, failure.cause)
            elif failure.kind is FailureKind.UNEXPLAINED:
                self._take_out(cluster, failure)

    async def check_rejection(self, cluster: ServingCluster, engine: MappedEngine) -> None:
        """Raise the engine's failure if it rejects everything, as vLLM does when it is declared wrongly."""
        if engine.instance.engine != "vllm" or cluster.last_served_at(engine) is not None:
            return
        if failure := await send_canary(self._engines, engine):
            raise failure from None
        cluster.note_served(engine)

    def _start_canary(self, cluster: ServingCluster, engine: MappedEngine) -> None:
        name = engine.instance.name
        if name not in self._canaries:
            self._canaries[name] = start_job(self._judge_by_canary(cluster, engine))
            self._canaries[name].add_done_callback(lambda _: self._canaries.pop(name))

    async def _judge_by_canary(self, cluster: ServingCluster, engine: MappedEngine) -> None:
        with suppress(TimeoutError):  # A busy engine queues the canary.
            if failure := await asyncio.wait_for(send_canary(self._engines, engine), CANARY_TIMEOUT_S):
                self._take_out(cluster, failure)

    def _take_out(self, cluster: ServingCluster, failure: EngineFailure) -> None:
        self._failed_in_a_row.pop(failure.instance.name, None)
        health = EngineHealth.DEAD if failure.kind is FailureKind.DOWN else EngineHealth.SUSPECT
        cluster.take_out(failure.instance, health, failure.cause)
