"""A guard ends when its finding is firm, and it has seen as much of the cluster as it was asked to."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from twin.control.guards.disturbances import unseen_latency
from twin.control.guards.findings import Finding, Verdict
from twin.control.guards.readings import MIN_READING_S, SETTLING_S, Step, reading_of, readings_of
from twin.control.guards.trend import Trend
from twin.telemetry.declaration import Declaration
from twin.units import seconds

OVERTIME_S = 120
"""A guard that cannot decide when its time is up watches for at most this much longer."""
MIN_SEEN_SHARE = 0.9
"""A change is kept only if this share of the guard's time was reported. A few samples may be lost."""
MIN_FORECAST_INTERVAL_S = 30
FORECAST_INTERVAL_SHARE = 0.25
"""Forecasts are that far apart, or this share of the guard's age, so that a long guard costs few of them."""

Outcome = Literal["kept", "rolled back", "superseded", "unverified"]


class Ending(NamedTuple):
    outcome: Outcome
    reason: str


class Coverage(NamedTuple):
    """A guard saw this much of the time since its change."""

    seen_s: int
    unseen_s: float
    over_slo_s: int

    @classmethod
    def of(cls, steps: Sequence[Step], span_s: float, trend: Trend, declaration: Declaration) -> Self:
        readings = readings_of(steps, declaration)
        seen_s = sum(step.seconds for step in steps if step.shows_service)
        seen_s -= sum(each.seconds for each in readings if unseen_latency(trend, each))
        return cls(
            seen_s=seen_s,
            unseen_s=max(0, span_s - seen_s),
            over_slo_s=sum(
                step.seconds
                for step in steps
                if reading_of(step, declaration).metrics.misses(declaration.slo)
            ),
        )


def rollback(revision: int, finding: Finding) -> Ending:
    return Ending("rolled back", f"revision {revision} made the cluster worse: {finding.text}")


def conclude(
    revision: int, finding: Finding, coverage: Coverage, guard_s: float, can_wait: bool
) -> Ending | None:
    """Return how a guard ends now that its time is up, or None if it should watch for longer."""
    has_seen_enough = coverage.seen_s >= MIN_SEEN_SHARE * (guard_s - SETTLING_S)
    is_firm = finding.verdict in (Verdict.HOLDS, Verdict.NO_WORSE)
    if can_wait and not (is_firm and has_seen_enough):
        return None
    unverified = f"revision {revision} stays in force, unverified"
    if finding.verdict in (Verdict.NO_LATENCY, Verdict.IN_DOUBT):
        return Ending("unverified", f"{unverified}: {finding.text}")
    if not has_seen_enough:
        seen = f"only {seconds(coverage.seen_s)} of the guard's {seconds(guard_s)} were reported"
        return Ending("unverified", f"{unverified}: {seen}")
    seen = f"the {seconds(coverage.seen_s)} that the guard saw"
    if coverage.over_slo_s:
        record = f"the SLO was missed for {seconds(coverage.over_slo_s)} of {seen}"
    else:
        record = f"the SLO held in {seen}"
    if coverage.unseen_s > max(MIN_READING_S, (1 - MIN_SEEN_SHARE) * guard_s):
        record += f", and nothing is known of another {seconds(coverage.unseen_s)}"
    return Ending("kept", f"revision {revision} is kept: {finding.text}; {record}")


def forecast_interval_s(guard_age_s: float) -> float:
    """Return how often the twin is asked while the SLO is missed. A forecast counts for twice as long."""
    return max(MIN_FORECAST_INTERVAL_S, FORECAST_INTERVAL_SHARE * guard_age_s)
