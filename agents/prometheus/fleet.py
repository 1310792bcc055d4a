"""A fleet's targets, put together as the nodes and instances of a sample."""

import logging
from collections import defaultdict

from agents.collectors import dcgm, dialects, node_exporter
from agents.collectors.connector import add_reads
from agents.collectors.histograms import merged
from agents.node.discovery import Target, as_name
from agents.node.roster import Roster
from agents.prometheus.client import Prometheus, TargetKey
from agents.prometheus.target import HELD_FOR_S, Mapping, ScrapeTarget
from twin.specs.roles import Role
from twin.specs.sample import InstanceSample, NodeSample, ReadActivity, Sample

log = logging.getLogger(__name__)
BOOT_ID = "prometheus"
"""With the step's time for a sequence number, no step is stored twice, however often it is backfilled."""
_NAMES = dialects.NAMES | dcgm.NAMES | node_exporter.NAMES


class Fleet:
    def __init__(self, prometheus: Prometheus, mapping: Mapping, name: str, step_s: int) -> None:
        self._prometheus, self._mapping, self._step_s = prometheus, mapping, step_s
        self._targets: dict[tuple[Role | None, TargetKey], ScrapeTarget] = {}
        self._roster = Roster(name)

    def sample(self, at: int) -> Sample:
        """Of the step that ends at `at`, by Prometheus's clock."""
        self._read(at)
        targets = self._targets.values()
        nodes = self._nodes()
        instances = self._instances(at)
        reads = self._add_reads(nodes, instances)
        return Sample(
            boot_id=BOOT_ID,
            sequence=at,
            taken_at=at,
            interval_s=self._step_s,
            nodes=list(nodes.values()),
            instances=[instance for instance, _ in instances],
            reads=reads,
            ttft=merged([target.ttft for target in targets if target.ttft]),
        )

    def _read(self, at: int) -> None:
        mapping, window_s = self._mapping, self._step_s if self._targets else max(self._step_s, HELD_FOR_S)
        queries: list[tuple[Role | None, frozenset[str], str]] = [
            (r, _NAMES, s) for r, s in mapping.selectors
        ]
        if name := mapping.router_histogram:
            queries.append((None, frozenset(dialects.histogram_names(name)), mapping.router_selector))
        for role, names, selector in queries:
            for key, scrapes in self._prometheus.scrapes(names, selector, at, window_s).items():
                if (role, key) not in self._targets:
                    self._targets[role, key] = ScrapeTarget(role, mapping, self._step_s)
                try:
                    self._targets[role, key].read(scrapes)
                except (ValueError, KeyError) as error:
                    log.warning("passing over %s: %s", key[1], error)
        listed = self._prometheus.listed([key for _, key in self._targets], at)
        for (role, key), target in list(self._targets.items()):
            silent = at > target.at + HELD_FOR_S
            if key not in listed and (silent or target.was_listed):  # federated series may come without `up`
                del self._targets[role, key]
            elif silent or listed.get(key) is False:
                target.forget()
            target.was_listed = key in listed

    def _nodes(self) -> dict[str, NodeSample]:
        """node_exporter and dcgm-exporter are two targets on one node."""
        nodes: dict[str, NodeSample] = {}
        for (role, (_, instance)), target in sorted(self._targets.items(), key=str):
            if target.nics or target.gpus:
                name = target.node
                if (other := nodes.get(name)) and (
                    other.role != role or (other.nics and target.nics) or (other.gpus and target.gpus)
                ):
                    name = as_name(instance)
                node = nodes.setdefault(name, NodeSample(name=name, role=role))
                node.nics, node.gpus = node.nics or target.nics, node.gpus or target.gpus
        return nodes

    def _instances(self, at: int) -> list[tuple[InstanceSample, str | None]]:
        """Return each instance with the name of its node, unless it has left."""
        engines = {" ".join(key): target for (_, key), target in self._targets.items() if target.is_engine}
        members = self._roster.update(
            [Target(key, each.role, each.name) for key, each in engines.items()], at
        )
        found: list[tuple[InstanceSample, str | None]] = []
        for member in members:
            if target := engines.get(member.address):
                detail = "" if target.engines else "not scraped"
                found.append((member.sample(target.engines, target.reader.restarts, detail, at), target.node))
            else:
                found.append((member.sample(None, 0, "", at), None))
        return found

    def _add_reads(
        self, nodes: dict[str, NodeSample], instances: list[tuple[InstanceSample, str | None]]
    ) -> dict[str, ReadActivity]:
        """Give each node its connectors' reads. A node with no exporter is known by its engines alone."""
        hosted = defaultdict[str, list[InstanceSample]](list)
        for instance, name in instances:
            if name:
                hosted[name].append(instance)
        reads = {}
        for name, on_node in hosted.items():
            if not any(engine.connector for instance in on_node for engine in instance.engines):
                continue
            node = nodes.setdefault(name, NodeSample(name=name, role=on_node[0].role))
            if reading := add_reads(node, [each for each in on_node if each.role == node.role]):
                reads[name] = reading
        return reads
