"""Reads a fleet's past, with each count in the step in which it was made.

A step's sample depends only on what Prometheus has stored. So the steps add up to the counters, whenever
and by whichever run of the source they are read.
"""

from agents.node.instances import InstanceRegistry
from agents.prometheus.assembly import assemble
from agents.prometheus.client import PrometheusClient
from agents.prometheus.finder import TargetFinder
from agents.prometheus.scrape_log import ScrapeLog, Span
from agents.prometheus.target import PoolTarget, ScrapeTarget, SourceConfig
from twin.specs.sample import Sample

STEPS_PER_FETCH = 20


class HistoryReader:
    def __init__(self, prometheus: PrometheusClient, config: SourceConfig, name: str, step_s: int) -> None:
        self._finder = TargetFinder(prometheus, config)
        self._config = config
        self._name = name
        self._step_s = step_s
        self._targets: dict[PoolTarget, ScrapeTarget] = {}
        self._logs: dict[PoolTarget, ScrapeLog] = {}
        self._fetched_until = 0

    def sample(self, at: int, complete_until: int, now: float) -> Sample:
        """Return the sample of the step that ends at `at`. Steps must be asked for in order.

        Later steps are fetched with it, but none past `complete_until`, after which scrapes may be missing.
        """
        if at > self._fetched_until:
            since = at - self._step_s
            until = min(complete_until, since + STEPS_PER_FETCH * self._step_s)
            self._fetch(Span(since, until), now)
            self._fetched_until = until
        step = Span(at - self._step_s, at)
        present = {}
        for identity, scrape_log in self._logs.items():
            if scrape_log.oldest_at > step.until or scrape_log.newest_at <= step.since:
                continue
            target = self._targets[identity]
            target.restarts = 0  # Each step has a registry of its own, which has seen no earlier restart.
            target.read(scrape_log, step)
            if target.answers:
                present[identity] = target
        return assemble(present, InstanceRegistry(self._name), at, self._step_s)

    def _fetch(self, span: Span, now: float) -> None:
        def is_enough(_: PoolTarget, scrape_log: ScrapeLog) -> bool:
            return scrape_log.oldest_at <= span.since and scrape_log.complete_until >= span.until

        self._logs = self._finder.logs(self._finder.near(span), span, now, is_enough)
        self._targets = {
            identity: self._targets.get(identity) or ScrapeTarget(identity, self._config, self._step_s)
            for identity in self._logs
        }
