"""The gateway's own samples: latency by class, its queue, its load on each engine, and its problems."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import count
from typing import TYPE_CHECKING

from agents.clock import steady_time
from agents.gateway.plan_store import PlanStore
from agents.gateway.served import ServedRequest
from agents.gateway.serving_cluster import ServingCluster
from agents.link.uplink import Uplink
from twin.scheduling.capabilities import NO_OUTAGES
from twin.scheduling.peers import own_loads
from twin.schema import MAX_DETAIL_CHARACTERS
from twin.specs.roles import Role
from twin.specs.sample import (
    DECODE_READS,
    ENGINES,
    MAX_PLACED_LOADS,
    READ_ENDS,
    ClassSample,
    CollectorHealth,
    Histogram,
    Phases,
    Sample,
)
from twin.telemetry.histograms import histogram_of

if TYPE_CHECKING:
    from agents.kubernetes.fleet import PodFleet

INTERVAL_S = 1.0
FLUSH_S = 2
NO_HANDOVER = (
    "prefill names no KV, so decode recomputes it; with MooncakeConnector, give prefill's bootstrap_port"
)
Problems = dict[str, str | None]
"""Each part of the gateway, by its collector's name, has this wrong with it."""


class Reporter:
    def __init__(
        self,
        uplink: Uplink,
        plans: PlanStore,
        other_problems: Callable[[], Problems],
        fleet: "PodFleet | None" = None,
    ) -> None:
        self._fleet = fleet
        self._uplink = uplink
        self._plans = plans
        self._other_problems = other_problems
        self._served: list[ServedRequest] = []
        self._is_finishing = False
        self._has_finished = asyncio.Event()

    def add(self, served: ServedRequest) -> None:
        self._served.append(served)

    async def finish(self) -> None:
        """Have the next sample be the last, so that the gateway's silence is no fault, and wait for it."""
        self._is_finishing = True
        await self._has_finished.wait()
        await self._uplink.flush(FLUSH_S)

    async def run(self) -> None:
        due = steady_time()
        for sequence in count(1):
            due = max(due + INTERVAL_S, steady_time() - INTERVAL_S)  # A pause leaves a gap in the samples.
            await asyncio.sleep(due - steady_time())
            if self._plans.cluster:
                self._plans.peers.forget_old_loads(self._plans.cluster)
            self._uplink.report(self._sample(self._served, sequence, due))
            self._served = []
            if self._is_finishing:
                self._has_finished.set()
                return

    def _sample(self, served: list[ServedRequest], sequence: int, taken_at: float) -> Sample:
        cluster = self._plans.cluster
        knows_read_ends = bool(
            cluster and cluster.capabilities.connector and cluster.dispatcher.outages.read_ends is None
        )
        class_names = cluster.classes if cluster else ()
        return Sample(
            boot_id=self._uplink.boot_id,
            sequence=sequence,
            taken_at=taken_at,
            interval_s=INTERVAL_S,
            ttft=_histogram(each.ttft_s for each in served),
            tpot=_histogram(each.tpot_s for each in served),
            phases=_phases(served, knows_read_ends),
            classes={name: _class_sample(name, served) for name in class_names},
            asked_bytes_per_s=self._asked_bytes_per_s(served),
            queued=cluster.dispatcher.queue() if cluster else None,
            placed=own_loads(cluster.dispatcher.ledger)[:MAX_PLACED_LOADS] if cluster else [],
            dead_instances=_dead_instances(cluster) if cluster else None,
            pods=self._fleet.next_report() if self._fleet else None,
            collectors={name: _health(problem) for name, problem in self._problems(served).items()},
            final=self._is_finishing,
        )

    def _asked_bytes_per_s(self, served: list[ServedRequest]) -> dict[Role, float]:
        cluster = self._plans.cluster
        if cluster is None or not cluster.has_store:
            return {}
        spec = cluster.dispatcher.engine_map.cluster
        token_bytes = spec.model.kv_bytes_per_token(spec.kv_dtype)
        return {
            role: token_bytes * sum(each.reads.get(role, 0) for each in served) / INTERVAL_S
            for role in spec.pools
        }

    def _problems(self, served: list[ServedRequest]) -> Problems:
        cluster = self._plans.cluster
        outages = cluster.dispatcher.outages if cluster else NO_OUTAGES
        all_handed_over = all(request.handed_over for request in served)
        return self._other_problems() | {
            "topology": self._plans.problem,
            "name": self._plans.peers.name_problem,
            ENGINES: cluster.problem if cluster else None,
            "hand-over": None if all_handed_over else NO_HANDOVER,
            DECODE_READS: outages.decode_reads,
            READ_ENDS: outages.read_ends,
        }


def _health(problem: str | None) -> CollectorHealth:
    if not problem:
        return CollectorHealth(state="ok")
    return CollectorHealth(state="failed", detail=_sample_text(problem))


def _dead_instances(cluster: ServingCluster) -> dict[str, str]:
    return {name: _sample_text(cause) for name, cause in cluster.dead_instances.items()}


def _sample_text(problem: str) -> str:
    """A problem may quote an engine's reply, and a sample's text can neither be long nor hold NUL."""
    return problem.replace("\0", "")[:MAX_DETAIL_CHARACTERS]


def _histogram(values_s: Iterable[float | None]) -> Histogram:
    return histogram_of(value for value in values_s if value is not None)


def _class_sample(name: str, all_served: list[ServedRequest]) -> ClassSample:
    served = [each for each in all_served if each.class_name == name]
    return ClassSample(
        requests_per_s=len(served) / INTERVAL_S,
        prompt_tokens_per_s=_rate([each.prompt_tokens for each in served]),
        output_tokens_per_s=_rate([each.output_tokens for each in served]),
        ttft=_histogram(each.ttft_s for each in served),
        tpot=_histogram(each.tpot_s for each in served),
    )


def _rate(counts: list[int | None]) -> float | None:
    known = [each for each in counts if each is not None]
    return sum(known) / INTERVAL_S if len(known) == len(counts) else None


def _phases(all_served: list[ServedRequest], knows_read_ends: bool) -> Phases:
    """Split TTFT into its phases. If the ends of reads are unknown, a read counts as part of its prefill."""
    served = [each for each in all_served if each.ttft_s is not None]
    schedule_s = sum(each.placed_at - each.arrived_at for each in served)
    sums_s = {"schedule": schedule_s, "prefill": sum(each.ttft_s or 0 for each in served) - schedule_s}
    if knows_read_ends:
        read_s = sum(each.read_ended_at - each.placed_at for each in served if each.read_ended_at)
        sums_s["read"] = read_s
        sums_s["prefill"] -= read_s
    return Phases(requests=len(served), sums_s=sums_s)
