"""The trend before a change says how the cluster would have gone on without that change."""

from collections.abc import Sequence
from math import sqrt
from statistics import linear_regression
from typing import Self

from twin.control.guards.metrics import JudgedLatency, SloMetrics, describe_rise, find_stall, worse_latency
from twin.control.guards.readings import Reading, Step, joined, reading_of, readings_of
from twin.schema import Message
from twin.specs.workload import Slo
from twin.telemetry.declaration import Declaration

TREND_READINGS = 3
"""The trend is drawn through this many of the last readings before the change."""
WORSE_THAN_TREND = 1.25
"""A latency is worse than the trend at this multiple. Steady readings differ by less from the highest."""
RATE_MARGIN = 0.1
RATE_SIGMAS = 2
"""Two request rates differ if they are that share apart, and this many deviations of their counts."""


class Trend(Message):
    """A trend holds the readings before a change, oldest first. It has at least one."""

    readings: list[Reading]

    @classmethod
    def of(cls, steps: Sequence[Step], declaration: Declaration) -> Self | None:
        """Return the trend of these steps, or None if they give nothing to compare with."""
        readings = readings_of(steps, declaration)
        if steps and not readings:
            readings = [reading_of(joined(steps), declaration)]
        if not any(each.metrics.has_latency for each in readings):
            return None
        return cls(readings=readings)

    @classmethod
    def level_at(cls, metrics: SloMetrics, since: float, until: float) -> Self:
        """Return a trend of which only the mean figures are known."""
        return cls(
            readings=[Reading(since=since, until=until, seconds=round(until - since), metrics=metrics)]
        )

    @property
    def last(self) -> Reading:
        return self.readings[-1]

    @property
    def recent(self) -> list[Reading]:
        return self.readings[-TREND_READINGS:]

    def latest_s(self, name: str, slo: Slo) -> float | None:
        """Return the last value that a latency had before the change."""
        points = _points(self.readings, name, slo)
        return points[-1][1] if points else None

    def regression(self, reading: Reading, slo: Slo) -> str | None:
        """Describe how a reading is worse than the cluster was on course to be, or return None."""
        expected = self._expected(reading, slo)
        if latency := worse_latency(expected, reading.metrics.latencies(slo), WORSE_THAN_TREND):
            return describe_rise(self.latest_s(latency.name, slo), latency)
        return find_stall(self.last.metrics, reading.metrics)

    def _expected(self, reading: Reading, slo: Slo) -> dict[str, JudgedLatency]:
        """Return the latencies that the reading would have had without the change."""
        known: dict[str, JudgedLatency] = {}
        for each in self.readings:
            known |= each.metrics.latencies(slo)
        # A line cannot say where a rising latency would have stopped. But a cluster that is behind serves
        # as fast as it can, so if it now serves fewer requests, the line is no excuse.
        serves_fewer = serves_more(self.recent[-2:], [reading])
        elapsed_s = 0 if serves_fewer else reading.middle - self.last.middle

        expected = {}
        for name, latency in known.items():
            points = _points(self.recent, name, slo) or _points(self.readings, name, slo)
            value_s = _level_s(points) + _growth_per_s(points) * elapsed_s
            if latency.kind == "TTFT" and latency.workload_class is None:
                value_s = max(value_s, self._queue_s())
            expected[name] = latency._replace(value_s=value_s)
        return expected

    def _queue_s(self) -> float:
        """Return how long the last queue takes to serve. TTFT shows that wait only once it is over."""
        rate = request_rate(self.recent[-2:])
        return self.last.metrics.waiting / rate if rate else 0


def serves_more(one: Sequence[Reading], other: Sequence[Reading]) -> bool:
    """Say whether the request rate of some readings is over that of the others, by more than chance."""
    if any(each.metrics.requests_per_s is None for each in [*one, *other]):
        return False
    deviation = sqrt(_rate_variance(one) + _rate_variance(other))
    margin = max(RATE_MARGIN * request_rate(other), RATE_SIGMAS * deviation)
    return request_rate(one) > request_rate(other) + margin


def request_rate(readings: Sequence[Reading]) -> float:
    return sum(each.requests for each in readings) / sum(each.seconds for each in readings)


def _rate_variance(readings: Sequence[Reading]) -> float:
    """Requests are taken to arrive at random, so the variance of their count is that count."""
    return request_rate(readings) / sum(each.seconds for each in readings)


def _points(readings: Sequence[Reading], name: str, slo: Slo) -> list[tuple[float, float]]:
    """Return (time, value) for each reading that has the latency."""
    latencies = [(each.middle, each.metrics.latencies(slo).get(name)) for each in readings]
    return [(at, latency.value_s) for at, latency in latencies if latency]


def _level_s(points: list[tuple[float, float]]) -> float:
    """Return the highest value, since steady readings scatter, or the last if a latency was falling."""
    values_s = [value_s for _, value_s in points]
    was_falling = values_s == sorted(values_s, reverse=True) and values_s[0] > WORSE_THAN_TREND * values_s[-1]
    return values_s[-1] if was_falling else max(values_s)


def _growth_per_s(points: list[tuple[float, float]]) -> float:
    """Return how fast a latency was rising, or 0 if it was level or falling."""
    if len(points) < 2:
        return 0
    times = [at - points[0][0] for at, _ in points]
    values_s = [value_s for _, value_s in points]
    return max(0, linear_regression(times, values_s).slope)
