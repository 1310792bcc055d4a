"""A guard compares these figures of two stretches of time, by the SLO."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

from twin.schema import Message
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

    kind: Literal["TTFT", "TPOT"]
    workload_class: str | None
    value_s: float
    slo: Slo

    @property
    def name(self) -> str:
        name = f"{self.slo.statistic} {self.kind}"
        return name if self.workload_class is None else f"{name} of {self.workload_class}"

    @property
    def limit_s(self) -> float:
        return self.slo.ttft_s if self.kind == "TTFT" else self.slo.tpot_s

    @property
    def excess(self) -> float:
        """The latency is over its limit by this many times that limit, or by 0 if it is within it."""
        return max(0, self.value_s / self.limit_s - 1)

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
        found = []
        for name, each in self.classes.items():
            if each.ttft_s is not None:
                found.append(JudgedLatency("TTFT", name, each.ttft_s, each.slo))
            if each.tpot_s is not None:
                found.append(JudgedLatency("TPOT", name, each.tpot_s, each.slo))
        kinds_by_class = {latency.kind for latency in found}
        if self.ttft_s is not None and "TTFT" not in kinds_by_class:
            found.append(JudgedLatency("TTFT", None, self.ttft_s, slo))
        if self.tpot_s is not None and "TPOT" not in kinds_by_class:
            found.append(JudgedLatency("TPOT", None, self.tpot_s, slo))
        return {latency.name: latency for latency in found}

    def misses(self, slo: Slo) -> list[JudgedLatency]:
        return [each for each in self.latencies(slo).values() if each.is_over_limit]


def _judged_s(latency: Latency | None, slo: Slo) -> float | None:
    return getattr(latency, slo.statistic) if latency else None


def find_regression(
    before: SloMetrics, after: SloMetrics, slo: Slo, factor: float = LATENCY_REGRESSION_FACTOR
) -> str | None:
    """Describe how the cluster has got worse, or return None if it has not. This does not ask why."""
    earlier = before.latencies(slo)
    if latency := worse_latency(earlier, after.latencies(slo), factor):
        before_s = earlier[latency.name].value_s if latency.name in earlier else None
        return describe_rise(before_s, latency)
    return find_stall(before, after)


def worse_latency(
    expected: Mapping[str, JudgedLatency], found: Mapping[str, JudgedLatency], factor: float
) -> JudgedLatency | None:
    """Return a latency that is over the SLO and over `factor` times what was expected, if there is one.

    A change may trade TTFT for TPOT. That counts only if the class is then further over its SLO in all.
    """
    for name, latency in found.items():
        expected_s = expected[name].value_s if name in expected else 0
        if latency.value_s <= max(latency.limit_s, factor * expected_s):
            continue
        expected_excess = _excess_of(latency.workload_class, expected)
        excess = _excess_of(latency.workload_class, found)
        if not expected_excess or 1 + excess > factor * (1 + expected_excess):
            return latency
    return None


def _excess_of(workload_class: str | None, latencies: Mapping[str, JudgedLatency]) -> float:
    return sum(each.excess for each in latencies.values() if each.workload_class == workload_class)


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
    # Queues that were long already may have no room to grow, since each agent waits for its answer.
    nothing_is_served = not after.has_latency and after.waiting > STALLED_QUEUE_MARGIN
    if not (rate_has_fallen and (queues_have_grown or nothing_is_served)):
        return None
    return (
        f"requests fell from {before.requests_per_s:.3g} to {after.requests_per_s:.3g} a second, "
        f"while {after.waiting:.0f} wait"
    )
