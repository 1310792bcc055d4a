"""One scrape target of Prometheus, which may serve an engine's series, a node's, its GPUs', or a router's."""

from dataclasses import dataclass

from agents.collectors import dcgm, node_exporter
from agents.collectors.engine import EngineReader, dialect_of
from agents.collectors.histograms import RouterHistogram
from agents.collectors.series import Scrape
from agents.node.discovery import as_name
from agents.node.nic_roles import NicRule
from agents.node.nics import Nics
from twin.specs.roles import Role
from twin.specs.sample import EngineSample, GpuSample, Histogram, NicSample

HELD_FOR_S = 75
"""Figures stand until the next scrape, but no longer than two and a half of the slowest."""


@dataclass(frozen=True)
class Mapping:
    """How a fleet's series are found and named."""

    selectors: list[tuple[Role, str]]
    rules: list[NicRule]
    node_label: str = "node"
    name_label: str | None = None
    router_histogram: str | None = None
    router_selector: str = 'job=~".*"'


class ScrapeTarget:
    def __init__(self, role: Role | None, mapping: Mapping, interval_s: float) -> None:
        self.role, self.at = role, 0.0
        self.is_engine = self.was_listed = False
        self.reader, self._nics, self._mapping = EngineReader(interval_s), Nics(mapping.rules), mapping
        self._router = RouterHistogram(mapping.router_histogram or "", interval_s)
        self.forget()

    def forget(self) -> None:
        self.engines: list[EngineSample] | None = None
        self.nics: list[NicSample] = []
        self.gpus: list[GpuSample] = []
        self.ttft: Histogram | None = None

    def read(self, scrapes: list[Scrape]) -> None:
        """Rates span from the last scrape that was read to the newest, or at first from the oldest."""
        for scrape in scrapes[-1:] if self.at else [scrapes[0], scrapes[-1]]:
            if scrape.at > self.at:
                self._read(scrape)

    def _read(self, scrape: Scrape) -> None:
        self.at = scrape.at
        labels = {key: text for values in scrape.values.values() for key, text in next(iter(values))}
        self.node = as_name(
            labels.get(self._mapping.node_label) or labels.get("instance", "").rsplit(":", 1)[0]
        )
        self.name = as_name(name) if (name := labels.get(self._mapping.name_label or "")) else None
        if self.role is None:
            self.ttft = self._router.read(scrape)
            return
        self.nics, self.gpus = self._nics.read(node_exporter.ports_in(scrape), []), dcgm.gpus_in(scrape)
        if dialect_of(scrape):
            self.is_engine, self.engines = True, self.reader.read(scrape)
