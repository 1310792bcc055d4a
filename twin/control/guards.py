"""A guard judges by the SLO whether a change of policy has made a cluster worse."""

from typing import Self

from twin.specs.sample import Message
from twin.specs.workload import Slo
from twin.telemetry.figures import ClassFigures, Figures
from twin.telemetry.histograms import Latency
from twin.units import seconds

LATENCY_REGRESSION_FACTOR = 1.1
"""A latency has regressed if it is over the SLO, and this many times what it was."""
STALLED_RATE_SHARE = 0.5
"""A stalled cluster reports no latency. It shows as a request rate under this share, with growing queues."""
STALLED_QUEUE_FACTOR = 2
STALLED_QUEUE_MARGIN = 10
"""The queues must grow by this many requests beyond that factor, so that short queues do not count."""


class ClassLatencies(Message):
    """These are one workload class's latencies, by the statistic of its own SLO."""

    ttft_s: float | None = None
    tpot_s: float | None = None
    slo: Slo

    @classmethod
    def of(cls, figures: ClassFigures) -> Self:
        slo = figures.slo
        return cls(ttft_s=_judged_s(figures.ttft_s, slo), tpot_s=_judged_s(figures.tpot_s, slo), slo=slo)


class SloMetrics(Message):
    """A guard compares these figures. Latencies are by the SLO's statistic."""

    ttft_s: float | None
    tpot_s: float | None
    requests_per_s: float | None
    waiting: float
    """This many requests wait, at the engines and at the gateway."""
    classes: dict[str, ClassLatencies] = {}

    @classmethod
    def of(cls, figures: Figures, slo: Slo) -> Self:
        return cls(
            ttft_s=_judged_s(figures.best_known_ttft_s, slo),
            tpot_s=_judged_s(figures.tpot_s, slo),
            requests_per_s=figures.requests_per_s,
            waiting=figures.waiting_at_engines + (figures.queued or 0),
            classes={name: ClassLatencies.of(each) for name, each in figures.reported_classes.items()},
        )

    @property
    def has_latency(self) -> bool:
        return self.ttft_s is not None or self.tpot_s is not None


def _judged_s(latency: Latency | None, slo: Slo) -> float | None:
    return getattr(latency, slo.statistic) if latency else None


def find_regression(before: SloMetrics, after: SloMetrics, slo: Slo) -> str | None:
    """Describe how the cluster has got worse, or return None if it has not.

    A class has its own SLO. In a latency that no class reports, all requests are held to the cluster's.
    """
    ttft = None
    tpot = None
    if all(each.ttft_s is None for each in after.classes.values()):
        ttft = _latency_regression(f"{slo.statistic} TTFT", before.ttft_s, after.ttft_s, slo.ttft_s)
    if all(each.tpot_s is None for each in after.classes.values()):
        tpot = _latency_regression(f"{slo.statistic} TPOT", before.tpot_s, after.tpot_s, slo.tpot_s)
    return _class_regression(before.classes, after.classes) or ttft or tpot or _stall(before, after)


def _class_regression(before: dict[str, ClassLatencies], after: dict[str, ClassLatencies]) -> str | None:
    for name, new in after.items():
        slo = new.slo
        old = before.get(name, ClassLatencies(slo=slo))
        ttft = _latency_regression(f"{slo.statistic} TTFT of {name}", old.ttft_s, new.ttft_s, slo.ttft_s)
        tpot = _latency_regression(f"{slo.statistic} TPOT of {name}", old.tpot_s, new.tpot_s, slo.tpot_s)
        if ttft or tpot:
            return ttft or tpot
    return None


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
