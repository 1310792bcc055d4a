"""The last seconds of a cluster's load show when its traffic jumped, and when its hit rate fell.

No engine counts arrivals. They are the requests that were served, plus the growth of those in progress.
"""

from collections.abc import Callable
from math import sqrt
from statistics import fmean
from typing import NamedTuple, Self

from twin.schema import Message
from twin.telemetry.aggregates import PREFILLING_ROLES
from twin.telemetry.figures import Figures

KEPT_S = 45
SURGE_WINDOWS_S = (3, 10)
"""A burst stands out over the shorter window, and a step to a higher rate over the longer."""
LATEST_RATE_S = 10
"""A surge is measured against at least this many earlier seconds."""
MIN_EARLIER_REQUESTS = 10
"""A cluster that served fewer requests was as good as idle, and has no load to jump from."""
SURGE_FACTOR = 1.2
"""As a rule of thumb, arrivals have surged at this many times their earlier rate."""
SURGE_DEVIATIONS = 4
"""They must also exceed it by this many standard deviations of Poisson traffic and of the queues' noise."""
GROWTH_DEVIATIONS = 2
"""Requests in progress must grow too. Agents also come back sooner when a cluster becomes quicker."""
LOSS_KNOWN_AFTER_S = 17
"""An agent reports an engine as stale once it has not answered for 15 s."""
SLOWED_SHARE = 0.5
"""A limit holds throughput where it is. If throughput falls to this share, each request has become dearer."""


class SecondOfLoad(NamedTuple):
    """Requests are counted at the gateway and the pools that compute prompts, which each passes once."""

    at: int
    served: float
    in_progress: float
    engines: float
    hit_rate: float | None

    @classmethod
    def of(cls, at: int, figures: Figures) -> Self | None:
        """Return the load in the figures of one second, or None if no engine counts its requests."""
        if figures.requests_per_s is None:
            return None
        in_progress = figures.queued or 0
        for role in PREFILLING_ROLES:
            in_progress += (figures.waiting.of(role) or 0) + (figures.running.of(role) or 0)
        engines = sum(figures.engines_reporting.known().values())
        return cls(at, figures.requests_per_s, in_progress, engines, figures.hit_rate)


class Surge(Message):
    """Requests arrived much faster than before, and piled up."""

    since: float
    window_s: int
    arrivals_per_s: float
    earlier_arrivals_per_s: float
    earlier_in_progress: float


class RecentLoad(Message):
    seconds: list[SecondOfLoad] = []
    """The seconds are consecutive, and the newest is last."""

    @property
    def until(self) -> int | None:
        return self.seconds[-1].at + 1 if self.seconds else None

    @property
    def in_progress(self) -> float:
        return self.seconds[-1].in_progress if self.seconds else 0

    @property
    def served_per_s(self) -> float:
        latest = self.seconds[-LATEST_RATE_S:]
        return fmean(each.served for each in latest) if latest else 0

    def add(self, second: SecondOfLoad) -> None:
        """Add a second. After a gap, or once more engines report, the earlier ones cannot be compared."""
        most_engines = max((each.engines for each in self.seconds), default=0)
        if second.at != self.until or second.engines > most_engines:
            self.seconds = []
        self.seconds = [*self.seconds, second][-KEPT_S:]

    def surge(self) -> Surge | None:
        """Return the surge that the newest seconds show, if they show one."""
        return next(filter(None, map(self._surge_over, SURGE_WINDOWS_S)), None)

    def _surge_over(self, window_s: int) -> Surge | None:
        earlier = self.seconds[:-window_s]
        if len(earlier) <= LATEST_RATE_S or sum(each.served for each in earlier) < MIN_EARLIER_REQUESTS:
            return None
        window = self.seconds[-window_s - 1 :]
        if len({each.engines for each in window}) > 1:  # The requests of a lost engine arrive a second time.
            return None
        earlier_rate = _usual_rate(earlier)
        rate = _arrivals_per_s(window)
        before = window[0].in_progress
        growth_variance = 2 * max(1, before)
        excess = (rate - earlier_rate) * window_s
        # Both rates are estimates, and a short count has a long tail. So their mean sets the variance.
        count_variance = fmean([rate, earlier_rate]) * window_s * (1 + window_s / len(earlier))
        is_surge = (
            rate >= SURGE_FACTOR * earlier_rate
            and excess >= SURGE_DEVIATIONS * sqrt(count_variance + before)
            and self.in_progress - before >= GROWTH_DEVIATIONS * sqrt(growth_variance)
        )
        if not is_surge:
            return None
        return Surge(
            since=_start_of_growth(window, sqrt(growth_variance)),
            window_s=window_s,
            arrivals_per_s=rate,
            earlier_arrivals_per_s=earlier_rate,
            earlier_in_progress=before,
        )

    def has_just_lost_engines(self) -> bool:
        """Say whether engines have fallen silent too lately to have been found lost."""
        return any(each.engines > self.seconds[-1].engines for each in self.seconds[-LOSS_KNOWN_AFTER_S:])

    def has_just_slowed(self) -> bool:
        """Say whether the last seconds served far fewer requests than those a window earlier."""
        count = min(SURGE_WINDOWS_S)
        latest = sum(each.served for each in self.seconds[-count:])
        earlier = sum(each.served for each in self.seconds[:-LATEST_RATE_S][-count:])
        return earlier >= MIN_EARLIER_REQUESTS and latest < SLOWED_SHARE * earlier

    def hit_rate_before(self, seconds_ago: int) -> float | None:
        """Return the mean hit rate of the window that ended that long ago, or None if it is not known."""
        window = self.seconds[:-seconds_ago][-LATEST_RATE_S:]
        hit_rates = [each.hit_rate for each in window if each.hit_rate is not None]
        return fmean(hit_rates) if hit_rates else None

    def hit_rate_low_since(self, is_low: Callable[[float], bool]) -> float | None:
        """Return when the hit rate was last not low, or None if it has been low in all of these seconds."""
        for second in reversed(self.seconds):
            if second.hit_rate is not None and not is_low(second.hit_rate):
                return second.at
        return None


def _usual_rate(seconds: list[SecondOfLoad]) -> float:
    """Return the highest of three estimates. An overload holds arrivals down, as agents await answers."""
    latest = seconds[-LATEST_RATE_S - 1 :]
    return max(_arrivals_per_s(seconds), _arrivals_per_s(latest), fmean(each.served for each in latest))


def _arrivals_per_s(seconds: list[SecondOfLoad]) -> float:
    """Return the rate of arrivals from the end of the first second to the end of the last."""
    first, *rest = seconds
    arrivals = sum(each.served for each in rest) + rest[-1].in_progress - first.in_progress
    return max(0, arrivals) / len(rest)


def _start_of_growth(window: list[SecondOfLoad], noise: float) -> float:
    """Return the end of the last second in which no more requests were in progress than at the start."""
    level = window[0].in_progress + noise
    return max(each.at + 1 for each in window if each.in_progress <= level)
