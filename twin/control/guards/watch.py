"""A watch takes a guard through one review. The control plane and the benchmark both run it."""

from collections.abc import Callable
from math import ceil, floor
from typing import NamedTuple

from twin.control.guards import outcomes
from twin.control.guards.findings import Evidence, Finding, Forecast, Verdict, judge
from twin.control.guards.outcomes import Coverage, Ending
from twin.control.guards.readings import MIN_READING_S, RECENT_S, SETTLING_S, Reading, Step, readings_of
from twin.control.guards.trend import Trend
from twin.telemetry.declaration import Declaration

MAX_REPLAY_S = 600
"""A review goes through at most this much of the time that it has missed, so that it stays quick."""

StepsBetween = Callable[[float, float], list[Step]]
"""This function returns the telemetry that lies between two times, oldest first."""


class Watch(NamedTuple):
    revision: int
    since: float
    until: float
    trend: Trend
    declaration: Declaration
    steps_between: StepsBetween

    @property
    def settled_at(self) -> int:
        return ceil(self.since) + SETTLING_S

    def finding(self, reported_until: float, forecast: Forecast | None) -> Finding:
        """Judge the change by what has been reported up to that time."""
        forecast = self._if_fresh(forecast, reported_until)
        recent = self._readings(max(self.settled_at, reported_until - RECENT_S), reported_until)
        return judge(Evidence(self.trend, self._first_reading(), recent, forecast, self.declaration.slo))

    def missed_regression(self, since: float, until: float, forecast: Forecast | None) -> Finding | None:
        """Go through time that no review saw, as in an outage, and return any call to roll back."""
        until = min(until, since + MAX_REPLAY_S)
        moments = range(ceil(since) + MIN_READING_S, floor(until), MIN_READING_S)
        if not moments:
            return None
        steps = self.steps_between(max(self.settled_at, since - RECENT_S), until)
        first = self._first_reading()
        for moment in moments:
            recent = [step for step in steps if moment - RECENT_S <= step.since and step.until <= moment]
            readings = readings_of(recent, self.declaration)
            fresh_forecast = self._if_fresh(forecast, moment)
            finding = judge(Evidence(self.trend, first, readings, fresh_forecast, self.declaration.slo))
            if finding.verdict is Verdict.WORSE:
                return finding
        return None

    def conclude(self, finding: Finding, reported_until: float, can_wait: bool) -> Ending | None:
        """Return how the guard ends now that its time is up, or None if it should watch for longer."""
        if can_wait and reported_until < self.until:
            return None
        steps = self.steps_between(self.settled_at, reported_until)
        coverage = Coverage.of(steps, reported_until - self.settled_at, self.trend, self.declaration)
        return outcomes.conclude(self.revision, finding, coverage, self.until - self.since, can_wait)

    def _if_fresh(self, forecast: Forecast | None, moment: float) -> Forecast | None:
        max_age_s = 2 * outcomes.forecast_interval_s(moment - self.since)
        return forecast if forecast and moment - forecast.until <= max_age_s else None

    def _first_reading(self) -> Reading | None:
        readings = self._readings(self.settled_at, self.settled_at + MIN_READING_S)
        return readings[0] if readings else None

    def _readings(self, since: float, until: float) -> list[Reading]:
        return readings_of(self.steps_between(since, until), self.declaration)
