"""A guard judges by the SLO whether a change of policy has made a cluster worse."""

from typing import Self

from twin.specs.sample import Message
from twin.specs.workload import Slo
from twin.telemetry.figures import Figures
from twin.units import seconds

LATENCY_REGRESSION_FACTOR = 1.1
"""A latency has regressed if it is over the SLO, and this many times what it was."""
STALLED_RATE_SHARE = 0.5
"""A stalled cluster reports no latency. It shows as a request rate under this share, with growing queues."""
STALLED_QUEUE_FACTOR = 2
STALLED_QUEUE_MARGIN = 10
"""The queues must grow by this many requests beyond that factor, so that short queues do not count."""


class SloMetrics(Message):
    """A guard compares these figures. Latencies are by the SLO's statistic."""

    ttft_s: float | None
    tpot_s: float | None
    requests_per_s: float | None
    waiting: float
    """This many requests wait, at the engines and at the gateway."""

    @classmethod
    def of(cls, figures: Figures, slo: Slo) -> Self:
        ttft = figures.best_known_ttft_s
        tpot = figures.tpot_s
        return cls(
            ttft_s=getattr(ttft, slo.statistic) if ttft else None,
            tpot_s=getattr(tpot, slo.statistic) if tpot else None,
            requests_per_s=figures.requests_per_s,
            waiting=figures.waiting_at_engines + (figures.queued or 0),
        )

    @property
    def has_latency(self) -> bool:
        return self.ttft_s is not None or self.tpot_s is not None


def find_regression(before: SloMetrics, after: SloMetrics, slo: Slo) -> str | None:
    """Describe how the cluster has got worse, or return None if it has not."""
    return (
        _latency_regression(f"{slo.statistic} TTFT", before.ttft_s, after.ttft_s, slo.ttft_s)
        or _latency_regression(f"{slo.statistic} TPOT", before.tpot_s, after.tpot_s, slo.tpot_s)
        or _stall(before, after)
    )


def _latency_regression(
    name: str, before_s: float | None, after_s: float | None, limit_s: float
) -> str | None:
    if after_s is None or after_s <= max(limit_s, LATENCY_REGRESSION_FACTOR * (before_s or 0)):
        return None
    return (
        f"the {name} went from {seconds(before_s)} to {seconds(after_s)}, over the SLO of {seconds(limit_s)}"
    )


def _stall(before: SloMetrics, after: SloMetrics) -> str | None:
    if not before.requests_per_s or after.requests_per_s is None:
        return None
    rate_has_fallen = after.requests_per_s < STALLED_RATE_SHARE * before.requests_per_s
    queues_have_grown = after.waiting > STALLED_QUEUE_FACTOR * before.waiting + STALLED_QUEUE_MARGIN
    if not (rate_has_fallen and queues_have_grown):
        return None
    return (
        f"requests fell from {before.requests_per_s:.3g} to {after.requests_per_s:.3g} a second, "
        f"while {after.waiting:.0f} wait"
    )
