"""One scrape target of Prometheus. It may serve the series of an engine, a node, GPUs or a router."""

from dataclasses import dataclass
from typing import NamedTuple

from agents.collectors import dcgm, node_exporter
from agents.collectors.engine import EngineReader, engine_prefix
from agents.collectors.router import RouterReader
from agents.collectors.series import Scrape
from agents.node.discovery import as_name
from agents.node.nic_roles import NicRule
from agents.node.nics import NicTracker
from twin.errors import InputError
from twin.specs.roles import Role
from twin.specs.sample import EngineSample, GpuSample, Histogram, NicSample

STALE_AFTER_S = 75
"""Figures stand until the next scrape, but no longer than this, which is 2.5 scrape intervals of 30 s."""


class RoleSelector(NamedTuple):
    role: Role
    matchers: str


def overlap_error(one: RoleSelector, other: RoleSelector, matched: str) -> InputError:
    return InputError(
        f"the {one.role} selector {{{one.matchers}}} and the {other.role} selector {{{other.matchers}}} both "
        f"match {matched}; give each pool labels of its own, "
        "or use --colocated alone for engines that both prefill and decode"
    )


@dataclass(frozen=True)
class SourceConfig:
    """These options say how a fleet's series are found and named."""

    selectors: list[RoleSelector]
    nic_rules: list[NicRule]
    node_label: str = "node"
    name_label: str | None = None
    router_histogram: str | None = None
    router_selector: str = 'job=~".*"'


class ScrapeTarget:
    def __init__(self, role: Role | None, config: SourceConfig, interval_s: float) -> None:
        """Make a target of the pool that has this role, or of the router if the role is None."""
        self.role = role
        self.node_name = ""
        self.instance_name: str | None = None
        self.scraped_at = 0.0
        self.is_engine = False
        self.had_up_series = False
        self.engine_reader = EngineReader(interval_s)
        self._config = config
        self._nic_tracker = NicTracker(config.nic_rules)
        self._router_reader = RouterReader(config.router_histogram or "", interval_s)
        self.clear_figures()

    def clear_figures(self) -> None:
        self.answers = False
        self.engines: list[EngineSample] | None = None
        self.nics: list[NicSample] = []
        self.gpus: list[GpuSample] = []
        self.ttft: Histogram | None = None

    def read(self, scrapes: list[Scrape]) -> None:
        """Read the newest scrape. Its rates run from the last one that was read, or at first the oldest."""
        if not self.scraped_at:
            self._read(scrapes[0])
        if scrapes[-1].at > self.scraped_at:
            self._read(scrapes[-1])

    def _read(self, scrape: Scrape) -> None:
        self.scraped_at = scrape.at
        self.answers = True
        self._read_names(scrape)
        if self.role is None:
            self.ttft = self._router_reader.read(scrape)
            return
        self.nics = self._nic_tracker.read(node_exporter.ports_in(scrape), gpu_paths=[])
        self.gpus = dcgm.gpus_in(scrape)
        if engine_prefix(scrape):
            self.engines = self.engine_reader.read(scrape)
            self.is_engine = True

    def _read_names(self, scrape: Scrape) -> None:
        # All of a metric's series carry the target's labels, so one series of each metric is enough.
        labels: dict[str, str] = {}
        for values in scrape.values.values():
            labels.update(next(iter(values)))
        host, *_port = labels.get("instance", "").rsplit(":", 1)
        self.node_name = as_name(labels.get(self._config.node_label) or host)
        name = labels.get(self._config.name_label) if self._config.name_label else None
        self.instance_name = as_name(name) if name else None
