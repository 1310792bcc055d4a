"""A disturbance is a fault or a change of load that can raise latency whatever the policy is."""

from collections.abc import Sequence

from twin.control.guards.readings import Reading
from twin.control.guards.trend import TREND_READINGS, Trend, request_rate, serves_more

LOST_ENGINES = 0.5
"""Engines are lost once the mean number that report has fallen by this many."""
MORE_MISSES = 1.5
MIN_HIT_RATE_FALL = 0.05
"""The hit rate has fallen if misses have grown by that factor, and by this share of the prompt tokens."""
LATER_MISSES = 2
"""Once misses are this many times those just after the change, most of them have come later."""


def find_disturbance(trend: Trend, first: Reading | None, recent: Sequence[Reading]) -> str | None:
    """Describe what has happened to the cluster that is not the change's doing, or return None.

    `first` is the first reading after the change, and `recent` are the latest ones.
    """
    usual = _usual(trend)
    latest = recent[-1]
    if missing := missing_engines(trend, latest):
        return missing
    # A policy too can lose cache hits or hold reads back, but then it does so from its first seconds.
    if _lost_hits(usual[-1], latest) and not lost_hits_with_the_change(trend, first, latest):
        return f"the hit rate fell from {usual[-1].hit_rate:.0%} to {latest.hit_rate:.0%}"
    reads_have_slowed = latest.reads_are_held_back and not usual[-1].reads_are_held_back
    if reads_have_slowed and not _slowed_reads_with_the_change(trend, first):
        return "storage reads became slow"
    if serves_more(recent[-2:], usual):
        return f"requests rose from {request_rate(usual):.3g} to {request_rate(recent[-2:]):.3g} a second"
    return None


def missing_engines(trend: Trend, reading: Reading) -> str | None:
    """Say how many engines have stopped reporting since before the change, or return None if none has."""
    usual = _usual(trend)[-1].engines
    if usual is None or (reading.engines or 0) > usual - LOST_ENGINES:
        return None
    return f"the engines that report fell from {usual:.0f} to {reading.engines or 0:.0f}"


def unseen_latency(trend: Trend, reading: Reading) -> str | None:
    """Return `TTFT` or `TPOT` if the engines that reported it before the change have fallen silent."""
    if not missing_engines(trend, reading):
        return None
    if reading.metrics.ttft_s is None and any(each.metrics.ttft_s for each in trend.readings):
        return "TTFT"
    if reading.metrics.tpot_s is None and any(each.metrics.tpot_s for each in trend.readings):
        return "TPOT"
    return None


def lost_hits_with_the_change(trend: Trend, first: Reading | None, latest: Reading) -> bool:
    """Say whether the hit rate was steady until the change, and fell as soon as that took effect.

    If most of the misses have come only since, as after a flush, the change does not explain them.
    """
    if first is None or _lost_hits(_usual(trend)[-1], trend.last):
        return False
    return _lost_hits(trend.last, first) and not _lost_hits(first, latest, LATER_MISSES)


def _slowed_reads_with_the_change(trend: Trend, first: Reading | None) -> bool:
    return first is not None and first.reads_are_held_back and not trend.last.reads_are_held_back


def _usual(trend: Trend) -> list[Reading]:
    """Return the readings up to the start of the trend line. What began later is not yet in that line."""
    return trend.readings[: max(1, len(trend.readings) - TREND_READINGS + 1)]


def _lost_hits(before: Reading, after: Reading, factor: float = MORE_MISSES) -> bool:
    if before.hit_rate is None or after.hit_rate is None:
        return False
    has_more_misses = 1 - after.hit_rate > factor * (1 - before.hit_rate)
    return has_more_misses and before.hit_rate - after.hit_rate > MIN_HIT_RATE_FALL
