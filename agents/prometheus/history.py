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


class HistoryReader:
    def __init__(self, prometheus: PrometheusClient, config: SourceConfig, name: str, step_s: int) -> None:
        self._finder = TargetFinder(prometheus, config)
        self._config = config
        self._name = name
        self._step_s = step_s
        self._targets: dict[PoolTarget, ScrapeTarget] = {}

    def samples(self, since: int, until: int, now: float) -> list[Sample]:
        """Return the samples of the steps between two times. A step with no scrape around it has none."""

        def is_enough(_: PoolTarget, scrape_log: ScrapeLog) -> bool:
            return scrape_log.oldest_at <= since and scrape_log.complete_until >= until

        span = Span(since, until)
        logs = self._finder.logs(self._finder.near(span), span, now, is_enough)
        self._targets = {
            identity: self._targets.get(identity) or ScrapeTarget(identity, self._config, self._step_s)
            for identity in logs
        }
        samples = [self._sample(logs, start + self._step_s) for start in range(since, until, self._step_s)]
        return [sample for sample in samples if sample.nodes or sample.instances or sample.ttft]

    def _sample(self, logs: dict[PoolTarget, ScrapeLog], at: int) -> Sample:
        step = Span(at - self._step_s, at)
        present = {}
        for identity, scrape_log in logs.items():
            if scrape_log.oldest_at > step.until or scrape_log.newest_at <= step.since:
                continue
            target = self._targets[identity]
            target.restarts = 0  # Each step has a registry of its own, which has seen no earlier restart.
            target.read(scrape_log, step)
            if target.answers:
                present[identity] = target
        return assemble(present, InstanceRegistry(self._name), at, self._step_s)
