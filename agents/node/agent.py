"""Samples a host, its engines and a router every second."""

import asyncio
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from agents.clock import steady_time
from agents.collectors.connector import add_reads
from agents.collectors.dialects import histogram_names
from agents.collectors.histograms import RouterHistogram
from agents.collectors.http import scrape
from agents.collectors.timed import Timed, read_together
from agents.node.engines import Engines
from agents.node.host import Host
from twin.specs.sample import Histogram, Sample

if TYPE_CHECKING:
    from agents.link.uplink import Uplink

INTERVAL_S = 1.0


def router_collector(url: str, histogram: str) -> Timed[Histogram | None]:
    reader, names = RouterHistogram(histogram, INTERVAL_S), histogram_names(histogram.replace(":", "_"))
    return Timed(lambda: reader.read(scrape(url, names)))


@dataclass
class NodeAgent:
    host: Host | None
    engines: Engines
    router: Timed[Histogram | None] | None = None

    def sample(self, boot_id: str, sequence: int, taken_at: float, patience_s: float) -> Sample:
        others: dict[str, Timed[Any]] = {"router": self.router} if self.router else {}
        others |= self.engines.finders
        own = self.host.collectors.values() if self.host else ()
        read_together([*own, *self.engines.collectors(), *filter(None, [self.router])], patience_s)
        nodes = [self.host.sample()] if self.host else []
        instances = self.engines.sample()
        fixed_names = self.engines.fixed_names()
        reads = {}
        for node in nodes:
            hosted = [each for each in instances if each.name in fixed_names and each.role == node.role]
            if reading := add_reads(node, hosted):
                reads[node.name] = reading
        return Sample(
            boot_id=boot_id,
            sequence=sequence,
            taken_at=taken_at,
            interval_s=INTERVAL_S,
            nodes=nodes,
            instances=instances,
            reads=reads,
            ttft=self.router.value if self.router else None,
            collectors={name: collector.health for name, collector in others.items()},
        )

    async def run(self, uplink: "Uplink") -> None:
        due = steady_time()
        for sequence in count(1):
            uplink.report(await asyncio.to_thread(self.sample, uplink.boot_id, sequence, due, INTERVAL_S / 2))
            due = max(due + INTERVAL_S, steady_time() - INTERVAL_S / 2)  # a pause leaves a gap
            await asyncio.sleep(due - steady_time())
