"""One scrape target of Prometheus. It may serve the series of an engine, a node, GPUs or a router."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

from agents.collectors import dcgm, node_exporter
from agents.collectors.engine import EngineReader, engine_prefix
from agents.collectors.router import RouterReader, RouterSample
from agents.collectors.series import Scrape
from agents.labels import as_name
from agents.node.nic_roles import NicRule
from agents.node.nics import NicTracker
from agents.prometheus.client import TargetKey
from agents.prometheus.scrape_log import ScrapeLog, Span
from twin.errors import InputError
from twin.specs.roles import Role
from twin.specs.sample import EngineSample, GpuSample, NicSample

log = logging.getLogger(__name__)


class PoolTarget(NamedTuple):
    """One target may serve the engines of two pools, as a Ray node does. A router's role is None."""

    role: Role | None
    key: TargetKey

    @property
    def address(self) -> str:
        return f"{self.role} {self.key.job} {self.key.instance}"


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
    router_selector: str | None = None


class ScrapeTarget:
    """A target has the figures of the span that was last read, with histograms scaled to `interval_s`."""

    def __init__(self, identity: PoolTarget, config: SourceConfig, interval_s: float) -> None:
        self.role = identity.role
        self.node_name = ""
        self.instance_name: str | None = None
        self.is_engine = False
        self.restarts = 0
        self.down_since: float | None = None
        """Prometheus has found the target down, and this is the time of its last scrape."""
        self._instance = identity.key.instance
        self._config = config
        self._interval_s = interval_s
        self._nic_tracker = NicTracker(config.nic_rules)
        self._restarts_counted_until: float | None = None
        self.clear_figures()

    def clear_figures(self) -> None:
        self.answers = False
        self.engines: list[EngineSample] | None = None
        self.nics: list[NicSample] = []
        self.gpus: list[GpuSample] = []
        self.router = RouterSample()

    def read(self, scrape_log: ScrapeLog, span: Span) -> None:
        self.clear_figures()
        self._count_restarts(scrape_log, span)
        scrapes = scrape_log.scrapes_around(span)
        if not scrapes:
            return
        self._read_names(scrapes[-1])
        try:
            if self.role is None:
                self._read_router(scrapes)
            else:
                self._read_node(scrapes)
                self._read_engines(scrapes)
        except (ValueError, KeyError) as error:
            log.warning("skipping %s: %s", self._instance, error)
        self.answers = True

    def _count_restarts(self, scrape_log: ScrapeLog, span: Span) -> None:
        since = self._restarts_counted_until or span.since
        self.restarts += sum(since < restart.until <= span.until for restart in scrape_log.restarts)
        self._restarts_counted_until = max(since, span.until)

    def _read_router(self, scrapes: list[Scrape]) -> None:
        reader = RouterReader(self._config.router_histogram, self._interval_s)
        for scrape in scrapes:
            self.router = reader.sample(scrape)

    def _read_node(self, scrapes: list[Scrape]) -> None:
        ports = node_exporter.ports_in(scrapes[-1])
        if len(scrapes) > 1:
            earlier_ports = node_exporter.ports_in(scrapes[0])
        else:  # The tracker must not take a rate from a reading of another span.
            earlier_ports = [
                replace(port, at=port.at - 1, rx_bytes=None, tx_bytes=None, errors=None) for port in ports
            ]
        self._nic_tracker.read(earlier_ports, gpu_paths=[])
        self.nics = self._nic_tracker.read(ports, gpu_paths=[])
        self.gpus = dcgm.gpus_in(scrapes[-1])

    def _read_engines(self, scrapes: list[Scrape]) -> None:
        reader = EngineReader(self._interval_s)
        for scrape in filter(engine_prefix, scrapes):
            self.engines = reader.read(scrape)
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
