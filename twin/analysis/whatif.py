"""This module runs one point of a what-if, and picks out the metrics on which points are compared."""

from collections.abc import Callable
from enum import StrEnum

from twin.analysis.capacity import Capacity, find_capacity
from twin.errors import InputError
from twin.schema import Spec
from twin.simulator.results.result import Result
from twin.simulator.run import simulate
from twin.specs.scenario import Scenario

CURVE_LOAD_SHARES = (0.3, 0.6, 0.85)
"""A capacity search also runs these shares of the highest load, for the curve of latency against load."""


class Metric(StrEnum):
    """A figure on which the points of a what-if are compared. Its value is its key in JSON and CSV."""

    CAPACITY_LOAD = "capacity_load"
    CAPACITY_REQUESTS_PER_S = "capacity_requests_per_s"
    JCT = "jct_s"
    REQUESTS_PER_S = "requests_per_s"
    OUTPUT_TOKENS_PER_S = "output_tokens_per_s"
    TTFT_MEAN = "ttft_mean_s"
    TTFT_P99 = "ttft_p99_s"
    TPOT_MEAN = "tpot_mean_s"
    TPOT_P99 = "tpot_p99_s"
    SLO_ATTAINMENT = "slo_attainment"
    PREFILL_READ_SHARE = "prefill_share"
    DECODE_READ_SHARE = "decode_share"
    RETAINED_SHARE = "kept_share"
    REJECTED = "rejected"
    RETRIES = "retries"
    FAILED = "failed"


MetricValues = dict[Metric, float | None]


class RunOutcome(Spec):
    """The outcome of one run. A point that cannot run, such as one that does not fit, has only `refused`."""

    refused: str | None = None
    figures: MetricValues = {}
    result: Result | None = None
    capacity: Capacity | None = None


def run_point(
    scenario: Scenario, search_capacity: bool, progress: Callable[[float], None] = lambda share: None
) -> RunOutcome:
    """Simulate the scenario as it is, or search for its highest load and report the run at that load."""
    try:
        if search_capacity:
            return _run_at_capacity(scenario, progress)
        return _run_as_given(scenario, progress)
    except InputError as error:
        return RunOutcome(refused=str(error))


def _run_as_given(scenario: Scenario, progress: Callable[[float], None]) -> RunOutcome:
    result = simulate(scenario, progress)
    # The completion time of a run of fixed duration says nothing about the cluster.
    jct_s = None if scenario.workload.duration_s else result.jct_s
    return RunOutcome(figures=_metrics_of(result, jct_s), result=result)


def _run_at_capacity(scenario: Scenario, progress: Callable[[float], None]) -> RunOutcome:
    found = find_capacity(scenario, progress, lighter_shares=CURVE_LOAD_SHARES)
    best = found.capacity.best
    figures: MetricValues = {
        Metric.CAPACITY_LOAD: best.load if best else None,
        Metric.CAPACITY_REQUESTS_PER_S: best.requests_per_s if best else None,
    }
    figures |= _metrics_of(found.result, jct_s=None)
    return RunOutcome(figures=figures, result=found.result, capacity=found.capacity)


def _metrics_of(result: Result, jct_s: float | None) -> MetricValues:
    """Return the run's metrics. Its rates and latencies leave out the warm-up, if the run has one."""
    latencies = result.steady or result
    rates = result.steady or result.throughput
    path_split = result.path_split()
    return {
        Metric.JCT: jct_s,
        Metric.REQUESTS_PER_S: rates.requests_per_s,
        Metric.OUTPUT_TOKENS_PER_S: rates.output_tokens_per_s,
        Metric.TTFT_MEAN: latencies.ttft_s.mean,
        Metric.TTFT_P99: latencies.ttft_s.p99,
        Metric.TPOT_MEAN: latencies.tpot_s.mean,
        Metric.TPOT_P99: latencies.tpot_s.p99,
        Metric.SLO_ATTAINMENT: result.slo.attainment,
        Metric.PREFILL_READ_SHARE: path_split["prefill"],
        Metric.DECODE_READ_SHARE: path_split["decode"],
        Metric.RETAINED_SHARE: path_split["kept"],
        Metric.REJECTED: result.requests.rejected,
        Metric.RETRIES: result.requests.retries,
        Metric.FAILED: result.requests.failed,
    }
