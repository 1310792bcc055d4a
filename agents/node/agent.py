"""Samples a host, its engines and a router every second."""

import asyncio
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from agents.clock import steady_time
from agents.collectors.collector import Collector, read_together
from agents.collectors.connector import add_reads
from agents.collectors.http import scrape
from agents.collectors.router import RouterReader, RouterSample, router_names
from agents.node.engines import EngineMonitor
from agents.node.host import HostMonitor
from agents.node.pods import PodEngines
from twin.specs.sample import ROUTER, InstanceSample, NodeSample, ReadActivity, Sample

if TYPE_CHECKING:
    from agents.link.uplink import Uplink

INTERVAL_S = 1.0
COLLECTOR_WAIT_S = INTERVAL_S / 2


def router_collector(url: str, histogram_name: str | None) -> Collector[RouterSample]:
    reader = RouterReader(histogram_name, INTERVAL_S)
    names = router_names(histogram_name)
    return Collector(lambda: reader.sample(scrape(url, names)))


@dataclass
class NodeAgent:
    host: HostMonitor | None
    engines: EngineMonitor
    router: Collector[RouterSample] | None = None
    pods: PodEngines | None = None

    async def run(self, uplink: "Uplink") -> None:
        due = steady_time()
        for sequence in count(1):
            sample = await asyncio.to_thread(self.sample, uplink.boot_id, sequence, due, COLLECTOR_WAIT_S)
            uplink.report(sample)
            # A pause leaves a gap in the samples.
            due = max(due + INTERVAL_S, steady_time() - INTERVAL_S / 2)
            await asyncio.sleep(due - steady_time())

    def sample(self, boot_id: str, sequence: int, taken_at: float, wait_s: float) -> Sample:
        """Run every collector, and make a sample of what they have read within `wait_s`."""
        self.engines.update_targets(self.pods.targets() if self.pods else ())
        host_collectors = self.host.collectors if self.host else {}
        other_collectors = self._other_collectors()
        read_together([*host_collectors.values(), *other_collectors.values(), *self.engines.scrapers], wait_s)

        node = self.host.sample() if self.host else None
        instances = self.engines.sample()
        if self.pods:
            instances = [self.pods.with_readiness(instance) for instance in instances]
        reads = self.pods.reads(instances) if self.pods else {}
        if node:
            reads |= self._add_reads(node, instances)
        health = {name: collector.health for name, collector in other_collectors.items()}
        routed = (self.router.value if self.router else None) or RouterSample()
        return Sample(
            boot_id=boot_id,
            sequence=sequence,
            taken_at=taken_at,
            interval_s=INTERVAL_S,
            nodes=[node] if node else [],
            instances=instances,
            reads=reads,
            ttft=routed.ttft,
            tpot=routed.tpot,
            queued=routed.queued,
            pods=self.pods.fleet.next_report() if self.pods else None,
            collectors=health | self.engines.failures() | (self.pods.health() if self.pods else {}),
        )

    def _other_collectors(self) -> dict[str, Collector[Any]]:
        """Return the collectors whose health belongs to neither the node nor an instance."""
        collectors: dict[str, Collector[Any]] = {ROUTER: self.router} if self.router else {}
        return collectors | self.engines.discoverers

    def _add_reads(self, node: NodeSample, instances: list[InstanceSample]) -> dict[str, ReadActivity]:
        names = self.engines.static_names() | (self.pods.names_on(node.name) if self.pods else set())
        hosted = [each for each in instances if each.name in names and node.role in (each.role, None)]
        activity = add_reads(node, hosted)
        return {node.name: activity} if activity else {}
