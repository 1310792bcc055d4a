"""The gateway's own samples: latency end to end, its queue, and the reads that it asked of each side."""

import asyncio
from itertools import count

from agents.clock import steady_time
from agents.gateway.connectors import Connectors
from agents.gateway.orders import Orders
from agents.gateway.records import Served
from agents.link.uplink import Uplink
from twin.scheduling.capabilities import NO_OUTAGES
from twin.specs.roles import ROLES
from twin.specs.sample import DECODE_READS, ENGINES, READ_ENDS, CollectorHealth, Phases, Sample
from twin.telemetry.histograms import histogram_of

INTERVAL_S = 1.0


class Reporter:
    def __init__(self, uplink: Uplink, orders: Orders, connectors: Connectors) -> None:
        self._uplink = uplink
        self._orders = orders
        self._connectors = connectors
        self.served: list[Served] = []

    async def run(self) -> None:
        due = steady_time()
        for sequence in count(1):
            due = max(due + INTERVAL_S, steady_time() - INTERVAL_S)
            await asyncio.sleep(due - steady_time())
            served, self.served = self.served, []
            self._uplink.report(self._sample(served, sequence, due))

    def _sample(self, served: list[Served], sequence: int, at: float) -> Sample:
        pool = self._orders.pool
        dispatcher = pool.dispatcher if pool else None
        cluster = dispatcher.engine_map.cluster if dispatcher else None
        token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype) if cluster else 0
        outages = dispatcher.outages if dispatcher else NO_OUTAGES
        knows_read_ends = bool(pool and pool.abilities.connector and not outages.read_ends)
        failures = {
            "topology": self._orders.problem,
            ENGINES: pool.problem if pool else None,
            "hand-over": None
            if all(each.handed_over for each in served)
            else "prefill names no KV, so decode recomputes it",
            "connectors": self._connectors.problem,
            DECODE_READS: outages.decode_reads,
            READ_ENDS: outages.read_ends,
        }
        return Sample(
            boot_id=self._uplink.boot_id,
            sequence=sequence,
            taken_at=at,
            interval_s=INTERVAL_S,
            ttft=histogram_of(each.first_at - each.arrived_at for each in served),
            tpot=histogram_of(
                (each.ended_at - each.first_at) / (each.output_tokens - 1)
                for each in served
                if each.output_tokens and each.output_tokens > 1
            ),
            phases=_phases(served, knows_read_ends),
            asked_bytes_per_s={
                role: token_bytes * sum(each.reads[role] for each in served) / INTERVAL_S for role in ROLES
            },
            queued=dispatcher.queue() if dispatcher else None,
            collectors={
                name: CollectorHealth(state="failed" if why else "ok", detail=_as_detail(why or ""))
                for name, why in failures.items()
            },
        )


def _as_detail(why: str) -> str:
    """It may quote an engine's reply, and a sample's text can be neither long nor hold NUL."""
    return why.replace("\0", "")[:300]


def _phases(served: list[Served], knows_read_ends: bool) -> Phases:
    """Split TTFT into its phases. Without the ends of reads, a read counts as part of its prefill."""
    sums_s = {
        "schedule": sum(each.placed_at - each.arrived_at for each in served),
        "prefill": sum(each.first_at - each.placed_at for each in served),
    }
    if knows_read_ends:
        read_s = sum(each.read_ended_at - each.placed_at for each in served if each.read_ended_at)
        sums_s["read"] = read_s
        sums_s["prefill"] -= read_s
    return Phases(requests=len(served), sums_s=sums_s)
