"""The twin's known error, and the range that it gives a figure together with the error of sampling.

The errors are those against published measurements, in docs/accuracy.md and docs/accuracy-cached.md.
"""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import stdev
from typing import NamedTuple

from twin.analysis.metrics import Metric
from twin.simulator.results.result import Result
from twin.simulator.results.trust import is_inside_fit
from twin.specs.scenario import Scenario

CONFIDENCE = 0.95


class KnownError(NamedTuple):
    """Each error is a share of the simulated figure."""

    throughput: float
    ttft: float
    tpot: float
    basis: str
    """This sentence says what the errors cover."""

    @property
    def jct(self) -> float:
        """A job's completion time is its work divided by the throughput, so the two share one error."""
        return self.throughput

    def of(self, metric: Metric) -> float | None:
        """Return a metric's error, or None if no measurement has been compared with it."""
        match metric:
            case Metric.TTFT_MEAN | Metric.TTFT_P99 | Metric.WHOLE_RUN_TTFT_P99:
                return self.ttft
            case Metric.TPOT_MEAN | Metric.TPOT_P99:
                return self.tpot
            case Metric.JCT:
                return self.jct
            case Metric.REQUESTS_PER_S | Metric.OUTPUT_TOKENS_PER_S:
                return self.throughput
            case Metric.CAPACITY_LOAD | Metric.CAPACITY_REQUESTS_PER_S:
                return self.throughput
            case _:
                return None

    def describe(self) -> str:
        return (
            f"The twin's known error here is {self.throughput:.0%} for rates and job completion time, "
            f"{self.ttft:.0%} for TTFT and {self.tpot:.0%} for TPOT. {self.basis}"
        )


INSIDE_FIT = KnownError(
    throughput=0.16,
    ttft=0.30,
    tpot=0.13,
    basis="Those are its median errors on published runs with cached prefixes, so half of such runs "
    "are further off.",
)
OUTSIDE_FIT = KnownError(
    throughput=0.34,
    ttft=0.79,
    tpot=0.35,
    basis="The GPU or the length of the contexts is outside what was fitted, so those are about its "
    "largest errors on published runs that it was not fitted to.",
)


class Range(NamedTuple):
    low: float
    high: float


def known_error(scenario: Scenario, longest_tokens: int | None = None) -> KnownError:
    """Return the error to expect of a scenario.

    A trace's longest request is unknown until the trace is read. Unless `longest_tokens` gives it, the
    trace counts as outside the fit.
    """
    workload = scenario.workload
    if longest_tokens is None and not workload.traces:
        longest_tokens = workload.longest_tokens
    if longest_tokens is not None and is_inside_fit(scenario.cluster, longest_tokens):
        return INSIDE_FIT
    return OUTSIDE_FIT


def known_error_of(result: Result) -> KnownError:
    """Return the error to expect of a run. One that does not say how it stands to the fit gets the larger."""
    return INSIDE_FIT if result.trust.inside_fit else OUTSIDE_FIT


def sampling_error(values: Sequence[float]) -> float:
    """Return half the width of Student's 95% interval for the values' mean, or 0 for a single value."""
    if len(values) < 2:
        return 0
    from scipy.special import stdtrit  # SciPy is slow to import, and most what-ifs have one seed.

    t_value = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2))
    return t_value * stdev(values) / sqrt(len(values))


def range_around(value: float, relative_error: float, sampling_half_width: float = 0) -> Range:
    """Join the twin's error to that of sampling. They are independent, so their squares add."""
    half_width = hypot(relative_error * value, sampling_half_width)
    return Range(low=max(0, value - half_width), high=value + half_width)
