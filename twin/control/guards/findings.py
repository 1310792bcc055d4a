"""A finding is what a guard makes of the latest readings, the trend and the twin's forecast."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from twin.control.guards.disturbances import (
    find_disturbance,
    lost_hits_with_the_change,
    missing_engines,
    unseen_latency,
)
from twin.control.guards.metrics import JudgedLatency, SloMetrics, find_regression
from twin.control.guards.readings import Reading
from twin.control.guards.trend import WORSE_THAN_TREND, Trend
from twin.schema import Message
from twin.specs.workload import Slo
from twin.units import seconds

DRAINED_SHARE = 0.15
MIN_DRAINED_REQUESTS = 2
"""A backlog is draining if it has lost that share, and this many requests, since the reading before."""
WARMING_HIT_RATE = 0.1
"""A cache is warming, as it must after requests are placed anew, if its hit rate has gained this much."""
REWARM_S = 55
"""A new placement makes each agent miss once. A cache gets this long from the first reading to warm again."""
RISING_FACTOR = 2
RISING_SLO_SHARE = 0.25
"""A latency within the SLO is rising if it has grown by that factor, to over this share of its limit."""


class Forecast(Message):
    """The twin simulated both policies under the traffic and the faults that were reported up to `until`."""

    until: float
    old: SloMetrics
    new: SloMetrics
    matches_cluster: bool
    """What the twin predicts of the new policy is close to what was measured."""


class Verdict(Enum):
    NO_LATENCY = auto()
    HOLDS = auto()
    RISING = auto()
    """The SLO holds, but may not for long."""
    NO_WORSE = auto()
    """The SLO is missed, and would have been without the change."""
    IN_DOUBT = auto()
    WORSE = auto()


class Finding(NamedTuple):
    verdict: Verdict
    text: str
    """The text is a clause, such as `the mean TTFT is 2 s, within the SLO`."""
    misses_slo: bool = False


class Evidence(NamedTuple):
    trend: Trend
    first: Reading | None
    """This is the first reading after the change, while history still has its seconds."""
    recent: Sequence[Reading]
    forecast: Forecast | None
    slo: Slo


def judge(evidence: Evidence) -> Finding:
    if not evidence.recent:
        return Finding(Verdict.NO_LATENCY, "no latency has been reported since the change")
    latest = evidence.recent[-1]
    if regression := evidence.trend.regression(latest, evidence.slo):
        return _judge_regression(evidence, regression)
    if misses := latest.metrics.misses(evidence.slo):
        return _judge_miss(evidence, misses[0])
    return _judge_within_slo(evidence)


def _judge_regression(evidence: Evidence, regression: str) -> Finding:
    """The cluster is worse than its trend. Find out whether that lasts, and whether the change did it."""
    trend, first, recent, forecast, slo = evidence

    def finding(verdict: Verdict, remark: str = "") -> Finding:
        return Finding(verdict, regression + remark, misses_slo=True)

    if len(recent) < 2 or not trend.regression(recent[-2], slo):
        return finding(Verdict.IN_DOUBT, ", in one reading so far")
    if recovery := _recovery(recent):
        return finding(Verdict.IN_DOUBT, f", but {recovery}")
    if blame := _blame(forecast, slo):
        return finding(Verdict.WORSE, f", and {blame}")
    # The twin takes the hit rate as it is measured, so it cannot see the harm of a change that lost hits.
    if first and lost_hits_with_the_change(trend, first, recent[-1]):
        if recent[-1].until - first.since < REWARM_S:
            return finding(Verdict.IN_DOUBT, ", but the prefix cache may yet warm again")
        return finding(Verdict.WORSE, ", and the hit rate fell with the change")
    disturbance = find_disturbance(trend, first, recent)
    if forecast and forecast.matches_cluster:
        cause = f"{disturbance}, and " if disturbance else ""
        return finding(Verdict.NO_WORSE, f", but {cause}the twin finds the old policy no better")
    if disturbance:
        return finding(Verdict.IN_DOUBT, f", but {disturbance}, which may be the cause")
    return finding(Verdict.WORSE)


def _judge_miss(evidence: Evidence, latency: JudgedLatency) -> Finding:
    """The SLO is missed, but by no more than the trend foretold."""
    trend, _, recent, forecast, slo = evidence
    before_s = trend.latest_s(latency.name, slo)
    text = (
        f"the {latency.name} is {seconds(latency.value_s)}, over the SLO of {seconds(latency.limit_s)}, "
        f"and was {seconds(before_s)} before the change"
    )
    if len(recent) < 2:
        return Finding(Verdict.IN_DOUBT, text, misses_slo=True)
    if recovery := _recovery(recent):
        return Finding(Verdict.NO_WORSE, f"{text}; {recovery}", misses_slo=True)
    # An incident's trend can hide a bad change, as when the incident would have passed by itself.
    blame = _blame(forecast, slo)
    if blame and forecast and forecast.matches_cluster and recent[-2].metrics.misses(slo):
        return Finding(Verdict.WORSE, f"{text}, and {blame}", misses_slo=True)
    return Finding(Verdict.NO_WORSE, f"{text}; that is no worse than the trend", misses_slo=True)


def _judge_within_slo(evidence: Evidence) -> Finding:
    trend, _, recent, _, slo = evidence
    latest = next((each for each in reversed(recent) if each.metrics.has_latency), None)
    if latest is None:
        return Finding(Verdict.NO_LATENCY, "no latency has been reported lately")
    if kind := unseen_latency(trend, latest):
        return Finding(Verdict.NO_LATENCY, f"no {kind} is reported, since {missing_engines(trend, latest)}")
    latencies = latest.metrics.latencies(slo).values()
    closest = max(latencies, key=lambda each: each.value_s / each.limit_s)
    if closest.is_over_limit:
        return Finding(Verdict.IN_DOUBT, f"the last {closest.name} to be reported was over the SLO")
    missed_before = {each.name for each in trend.last.metrics.misses(slo)}
    told = next((each for each in latencies if each.name in missed_before), closest)
    text = f"the {told.name} is {seconds(told.value_s)}, within the SLO of {seconds(told.limit_s)}"
    if missing := missing_engines(trend, recent[-1]):
        text += f", though {missing}"
    earlier = recent[-3] if len(recent) >= 3 else trend.last
    if any(_is_rising(each, earlier, slo) for each in latencies):
        return Finding(Verdict.RISING, f"{text}, but latency is rising")
    return Finding(Verdict.HOLDS, text)


def _is_rising(latency: JudgedLatency, earlier: Reading, slo: Slo) -> bool:
    before = earlier.metrics.latencies(slo).get(latency.name)
    is_large = latency.value_s > RISING_SLO_SHARE * latency.limit_s
    return before is not None and is_large and latency.value_s > RISING_FACTOR * before.value_s


def _recovery(recent: Sequence[Reading]) -> str | None:
    """Say how the cluster is recovering, or return None. Latency shows that only later."""
    previous, latest = recent[-2:]
    drained = previous.metrics.waiting - latest.metrics.waiting
    if drained > max(MIN_DRAINED_REQUESTS, DRAINED_SHARE * previous.metrics.waiting):
        return "the backlog is draining"
    if previous.hit_rate is None or latest.hit_rate is None:
        return None
    return "the prefix cache is warming" if latest.hit_rate > previous.hit_rate + WARMING_HIT_RATE else None


def _blame(forecast: Forecast | None, slo: Slo) -> str | None:
    """Say how the twin finds the new policy worse than the old, or return None if it does not."""
    if forecast is None:
        return None
    regression = find_regression(forecast.old, forecast.new, slo, WORSE_THAN_TREND)
    return regression and f"when the twin tried both policies under the present load, {regression}"
