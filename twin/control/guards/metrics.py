"""A guard compares these figures of two stretches of time, by the SLO."""

from typing import NamedTuple, Self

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


class JudgedLatency(NamedTuple):
    """One latency is held to one limit of an SLO."""

    name: str
    value_s: float
    limit_s: float

    @property
    def is_over_limit(self) -> bool:
        return self.value_s > self.limit_s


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

    def latencies(self, slo: Slo) -> dict[str, JudgedLatency]:
        """Return the latencies that count, by name.

        A class has its own SLO. In a latency that no class reports, all requests are held to the cluster's.
        """
        candidates: list[tuple[str, float | None, float]] = []
        for name, each in self.classes.items():
            candidates.append((f"{each.slo.statistic} TTFT of {name}", each.ttft_s, each.slo.ttft_s))
            candidates.append((f"{each.slo.statistic} TPOT of {name}", each.tpot_s, each.slo.tpot_s))
        if all(each.ttft_s is None for each in self.classes.values()):
            candidates.append((f"{slo.statistic} TTFT", self.ttft_s, slo.ttft_s))
        if all(each.tpot_s is None for each in self.classes.values()):
            candidates.append((f"{slo.statistic} TPOT", self.tpot_s, slo.tpot_s))
        return {
            name: JudgedLatency(name, value_s, limit_s)
            for name, value_s, limit_s in candidates
            if value_s is not None
        }

    def misses(self, slo: Slo) -> list[JudgedLatency]:
        return [each for each in self.latencies(slo).values() if each.is_over_limit]


def _judged_s(latency: Latency | None, slo: Slo) -> float | None:
    return getattr(latency, slo.statistic) if latency else None


def find_regression(
    before: SloMetrics, after: SloMetrics, slo: Slo, factor: float = LATENCY_REGRESSION_FACTOR
) -> str | None:
    """Describe how the cluster has got worse, or return None if it has not. This does not ask why."""
    earlier = before.latencies(slo)
    for latency in after.misses(slo):
        before_s = earlier[latency.name].value_s if latency.name in earlier else None
        if latency.value_s > factor * (before_s or 0):
            return describe_rise(before_s, latency)
    return find_stall(before, after)


def describe_rise(before_s: float | None, latency: JudgedLatency) -> str:
    return (
        f"the {latency.name} went from {seconds(before_s)} to {seconds(latency.value_s)}, "
        f"over the SLO of {seconds(latency.limit_s)}"
    )


def find_stall(before: SloMetrics, after: SloMetrics) -> str | None:
    """Describe how the cluster has stopped serving, or return None if it has not."""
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
