"""The figures on which runs are compared, picked out of a run's result."""

from enum import StrEnum

from twin.simulator.results.result import ClassResult, Result, Steady


class Metric(StrEnum):
    """A figure on which runs are compared. Its value is its key in JSON and CSV."""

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
    SLO_MET = "slo_met"
    """This is 1 if the SLO was met and 0 if not, so its mean is the share of seeds that met it."""
    PREEMPTED = "preempted"
    LOAD_RATIO = "headroom_load_ratio"
    HIT_RATE = "hit_rate"
    POSSIBLE_HIT_RATE = "possible_hit_rate"
    COLOCATED_READ_SHARE = "colocated_share"
    COLOCATED_REQUEST_SHARE = "colocated_request_share"
    WHOLE_RUN_TTFT_P99 = "whole_run_ttft_p99_s"
    """Figures that leave out a warm-up have this beside them, so that nothing in the warm-up is hidden."""


MetricValues = dict[Metric, float | None]
SHARES = (
    Metric.SLO_ATTAINMENT,
    Metric.SLO_MET,
    Metric.HIT_RATE,
    Metric.POSSIBLE_HIT_RATE,
    Metric.PREFILL_READ_SHARE,
    Metric.DECODE_READ_SHARE,
    Metric.COLOCATED_READ_SHARE,
    Metric.RETAINED_SHARE,
    Metric.COLOCATED_REQUEST_SHARE,
)
"""These metrics cannot exceed 1."""


def metrics_of(result: Result, after_warm_up: bool) -> MetricValues:
    """Return a run's metrics, but for those of parts that its cluster does not have.

    With `after_warm_up`, its rates and latencies leave out the warm-up, if the run has one.
    """
    steady = result.steady if after_warm_up else None
    rates = steady or result.throughput
    input_tokens = result.tokens["input"]
    return {
        Metric.JCT: result.jct_s,
        Metric.REQUESTS_PER_S: rates.requests_per_s,
        Metric.OUTPUT_TOKENS_PER_S: rates.output_tokens_per_s,
        **_request_metrics(result, steady),
        Metric.LOAD_RATIO: result.headroom.load_ratio if result.headroom else None,
        Metric.POSSIBLE_HIT_RATE: _share(result.reusable_tokens, input_tokens),
        **_pool_metrics(result),
    }


def class_metrics_of(result: ClassResult, after_warm_up: bool) -> MetricValues:
    """Return one class's metrics. Its rate over the whole run is taken up to its own last answer."""
    steady = result.steady if after_warm_up else None
    requests_per_s = steady.requests_per_s if steady else _share(result.requests.completed, result.jct_s)
    return {
        Metric.JCT: result.jct_s,
        Metric.REQUESTS_PER_S: requests_per_s,
        **_request_metrics(result, steady),
    }


def meets_slo(result: Result | ClassResult, steady: Steady | None) -> bool:
    """Judge the steady part of a run if it is given, and otherwise the whole run."""
    if steady:
        return steady.within_slo
    backlog_grows = result.steady is not None and result.steady.backlog_growing
    return result.slo.met and not backlog_grows


def _request_metrics(result: Result | ClassResult, steady: Steady | None) -> MetricValues:
    latencies = steady or result
    whole_run: MetricValues = {Metric.WHOLE_RUN_TTFT_P99: result.ttft_s.p99} if steady else {}
    return {
        Metric.TTFT_MEAN: latencies.ttft_s.mean,
        Metric.TTFT_P99: latencies.ttft_s.p99,
        Metric.TPOT_MEAN: latencies.tpot_s.mean,
        Metric.TPOT_P99: latencies.tpot_s.p99,
        Metric.SLO_ATTAINMENT: result.slo.attainment,
        Metric.SLO_MET: float(meets_slo(result, steady)),
        Metric.REJECTED: result.requests.rejected,
        Metric.RETRIES: result.requests.retries,
        Metric.FAILED: result.requests.failed,
        Metric.PREEMPTED: result.requests.preempted,
        Metric.HIT_RATE: _share(result.tokens["hit"], result.tokens["input"]),
        **whole_run,
    }


def _pool_metrics(result: Result) -> MetricValues:
    """Return the metrics that say how pools shared the work. A lone pool shares it with nobody."""
    pools = result.requests_by_pool
    if "prefill" not in pools:
        return {}
    path_split = result.path_split()
    metrics: MetricValues = {Metric.RETAINED_SHARE: path_split["kept"]}
    if has_store(result):
        metrics[Metric.PREFILL_READ_SHARE] = path_split["prefill"]
        metrics[Metric.DECODE_READ_SHARE] = path_split["decode"]
    if "colocated" in pools:
        metrics[Metric.COLOCATED_REQUEST_SHARE] = _share(pools["colocated"], result.requests.completed)
        if has_store(result):
            metrics[Metric.COLOCATED_READ_SHARE] = path_split["colocated"]
    return metrics


def has_store(result: Result) -> bool:
    return "store" in result.use.mean


def _share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
