"""Finds the targets that the selectors match, and fetches as much of each one's past as is needed."""

from collections.abc import Callable, Collection, Mapping
from itertools import combinations
from math import ceil

from agents.collectors import dcgm, dialects, node_exporter
from agents.collectors.router import router_names
from agents.prometheus.client import PrometheusClient, Selection, TargetKey
from agents.prometheus.scrape_log import ScrapeLog, Span
from agents.prometheus.target import PoolTarget, RoleSelector, SourceConfig, overlap_error
from twin.specs.roles import Role

MAX_MARGIN_S = 600
"""This holds two scrapes at the longest interval, even if they are late and one between them is lost."""
MARGINS_S = (60, 200, MAX_MARGIN_S)
"""Only the targets that need it are fetched with a wider margin, since others may have a point a second."""
ANY_JOB = 'job=~".*"'
_NAMES = dialects.NAMES | dcgm.NAMES | node_exporter.NAMES

IsEnough = Callable[[PoolTarget, ScrapeLog], bool]
Listing = list[set[TargetKey]]
"""A listing has the targets of each selection, in the finder's order."""


class TargetFinder:
    def __init__(self, prometheus: PrometheusClient, config: SourceConfig) -> None:
        self._prometheus = prometheus
        self._selections: list[tuple[Role | None, Selection]] = [
            (role, Selection(_NAMES, matchers)) for role, matchers in config.selectors
        ]
        if config.router_histogram or config.router_selector:
            router = Selection(router_names(config.router_histogram), config.router_selector or ANY_JOB)
            self._selections.append((None, router))

    def current(self, at: float) -> Listing:
        """List the targets whose series Prometheus takes to be current."""
        return [self._prometheus.targets(selection, at) for _, selection in self._selections]

    def near(self, span: Span) -> Listing:
        """List the targets that have a scrape in the span, or within the widest margin before it."""
        window_s = ceil(span.until - span.since + MAX_MARGIN_S)
        return [self._prometheus.targets(each, span.until, window_s) for _, each in self._selections]

    def current_or_down(self, at: float) -> Listing:
        """List the current targets, and those that have lately stopped answering."""
        listing = []
        for current, recent in zip(self.current(at), self.near(Span(at, at)), strict=True):
            is_up = self._prometheus.up(recent - current, at)
            listing.append(current | {key for key in recent if is_up.get(key) is False})
        return listing

    def logs(
        self, listing: Listing, span: Span, now: float, is_enough: IsEnough
    ) -> dict[PoolTarget, ScrapeLog]:
        """Return each listed target's log of the span, with margins that widen until the log is enough."""
        logs: dict[PoolTarget, ScrapeLog] = {}
        by_selector = {}
        for (role, selection), keys in zip(self._selections, listing, strict=True):
            selected = self._fetch(selection, role, keys, span, now, is_enough)
            if role:
                by_selector[RoleSelector(role, selection.matchers)] = selected
            for key, scrape_log in selected.items():
                other = logs.get(PoolTarget(role, key))  # Two selectors of one pool may match one target.
                merged = ScrapeLog(other.series | scrape_log.series) if other else scrape_log
                logs[PoolTarget(role, key)] = merged
        _require_disjoint(by_selector)
        return logs

    def _fetch(
        self,
        selection: Selection,
        role: Role | None,
        keys: Collection[TargetKey],
        span: Span,
        now: float,
        is_enough: IsEnough,
    ) -> dict[TargetKey, ScrapeLog]:
        logs: dict[TargetKey, ScrapeLog] = {}
        for margin_s in MARGINS_S:
            until = min(now, span.until + margin_s)
            logs |= self._prometheus.logs(selection, keys, until, ceil(until - span.since + margin_s))
            keys = {key for key in keys if key not in logs or not is_enough(PoolTarget(role, key), logs[key])}
        return logs


def _require_disjoint(selected: Mapping[RoleSelector, Mapping[TargetKey, ScrapeLog]]) -> None:
    """Refuse selectors that give one series to two pools, which would count it twice or in the wrong pool."""
    for one, other in combinations(selected, 2):
        if one.role == other.role:
            continue
        for key in sorted(selected[one].keys() & selected[other].keys()):
            if selected[one][key].series.keys() & selected[other][key].series.keys():
                raise overlap_error(one, other, f"the target {key.instance} of the job {key.job}")
