"""What Prometheus has stored of one target, from which the figures of any span of time can be read."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from agents.collectors import node_exporter
from agents.collectors.series import (
    COUNTER_SUFFIXES,
    PROCESS_START,
    START_JITTER_S,
    Labels,
    Scrape,
    Series,
)

LONGEST_INTERVAL_S = 120
"""Prometheus advises against longer scrape intervals. A target with one scrape is taken to have this one."""
MISSED_SCRAPES = 2.5
"""A scrape's gauges stand for this many intervals."""
SHARD_SKEW_S = 20
"""Remote write sends series by several queues, so the parts of one scrape may arrive this far apart."""
SAME_SCRAPE_SHARE = 0.9
"""Points are of one scrape if they are less than this share of an interval apart."""


class SeriesKey(NamedTuple):
    name: str
    labels: Labels

    @property
    def is_counter(self) -> bool:
        return self.name.endswith(COUNTER_SUFFIXES)

    @property
    def is_of_a_port(self) -> bool:
        """The kernel keeps a port's counters, so they outlive the process that exports them."""
        return self.name in node_exporter.NAMES


class Points(NamedTuple):
    """One series has at least one point. The oldest is first."""

    times: list[float]
    values: list[float]


class Span(NamedTuple):
    since: float
    until: float

    def overlap_s(self, other: "Span") -> float:
        return max(0, min(self.until, other.until) - max(self.since, other.since))


class _Rise(NamedTuple):
    start: float
    end: float


class ScrapeLog:
    def __init__(self, series: dict[SeriesKey, Points]) -> None:
        self.series = series
        self.times = sorted({at for points in series.values() for at in points.times})

    @property
    def oldest_at(self) -> float:
        return self.times[0]

    @property
    def newest_at(self) -> float:
        return self.times[-1]

    @cached_property
    def interval_s(self) -> float:
        times = max((points.times for points in self.series.values()), key=len)
        return median_low([later - earlier for earlier, later in pairwise(times)] or [LONGEST_INTERVAL_S])

    @cached_property
    def ends(self) -> set[float]:
        """Each series ends at one of these times. One that ends early has been dropped, or is on its way."""
        return {points.times[-1] for points in self.series.values()}

    @cached_property
    def complete_until(self) -> float:
        """Every series has arrived up to this time, but for any that lag far behind."""
        return min(end for end in self.ends if end >= self._scrape_before(self.newest_at) - SHARD_SKEW_S)

    @cached_property
    def restarts(self) -> list[Span]:
        """The target's process restarted within each of these spans between two scrapes."""
        counters = [key for key in self.series if key.is_counter and not key.is_of_a_port]
        if not counters:
            return []
        spans = set()
        for key, points in self.series.items():
            steps = zip(pairwise(points.times), pairwise(points.values), strict=True)
            if key.name == PROCESS_START:
                spans |= {times for times, (old, new) in steps if new > old + START_JITTER_S}
            elif key.is_counter and not key.is_of_a_port and points.values != sorted(points.values):
                spans |= {times for times, (old, new) in steps if new < old}
        # A series that comes back some scrapes after a restart shows no second restart.
        return [Span(*times) for times in pairwise(self.times) if times in spans]

    def latest_span(self, length_s: float) -> Span:
        """Return the newest span that has rates, of that length or one scrape interval, whichever is longer.

        It is cut short at the oldest scrape or a restart, and may then be empty.
        """
        until = self.complete_until
        since = max(self.oldest_at, min(self._scrape_before(until), until - length_s))
        restarted_at = [restart.until for restart in self.restarts if restart.until <= until]
        return Span(max([since, *restarted_at]), until)

    def scrapes_around(self, span: Span) -> list[Scrape]:
        """Return scrapes as if they had been taken at the span's start and its end, or only at its end.

        A counter is taken to rise evenly between its points, so the rises of adjoining spans add up to the
        counter's own. Both scrapes have the gauges of the span's end.
        """
        last_at = self.times[max(0, bisect_right(self.times, span.until) - 1)]
        is_in_a_gap = span.until - last_at > MISSED_SCRAPES * self.interval_s
        before = []
        after = []
        has_rises = False
        for key, points in self.series.items():
            rise = self._rise(key, points, span) if key.is_counter else None
            if rise:
                has_rises = True
                before.append(Series(*key, rise.start))
                after.append(Series(*key, rise.end))
                continue
            index = bisect_right(points.times, span.until) - 1
            if index < 0 or last_at - points.times[index] >= SAME_SCRAPE_SHARE * self.interval_s:
                continue
            # A port's speed and state decide its role, without which its bytes would not be counted.
            if is_in_a_gap and not key.is_of_a_port:
                continue
            after.append(Series(*key, points.values[index]))
            if not key.is_counter:
                before.append(after[-1])
        if has_rises:
            return [Scrape(span.since, before), Scrape(span.until, after)]
        return [Scrape(span.until, after)] if after and not is_in_a_gap else []

    def _scrape_before(self, at: float) -> float:
        """Return the time of the last scrape before `at`, or else of the oldest."""
        return self.times[max(0, bisect_left(self.times, at) - 1)]

    def _rise(self, key: SeriesKey, points: Points, span: Span) -> _Rise | None:
        """Return how far a counter is known to have risen in the span. Across a reset that is unknown."""
        times, values = points
        restarts = [] if key.is_of_a_port else self.restarts
        first = max(0, bisect_right(times, span.since) - 1)
        last = min(len(times) - 1, bisect_left(times, span.until))
        start = None
        increase = 0.0
        for index in range(first, last):
            between = Span(times[index], times[index + 1])
            slope = (values[index + 1] - values[index]) / (between.until - between.since)
            overlap_s = between.overlap_s(span)
            if slope < 0 or not overlap_s or any(between.overlap_s(restart) for restart in restarts):
                continue
            if start is None:
                start = values[index] + slope * max(0, span.since - between.since)
            increase += slope * overlap_s
        return None if start is None else _Rise(start, start + increase)
