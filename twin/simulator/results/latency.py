"""The latencies of a run, or of one of its classes, and whether they meet the SLO."""

from math import sqrt

import numpy as np

from twin.simulator.results.record import CompletedRequests, Floats
from twin.simulator.results.result import Distribution, SloOutcome, Steady, Window
from twin.specs.workload import Slo

BACKLOG_GROWTH = 1.5
BACKLOG_SLO_SHARE = 0.1
"""A backlog grows if, within a quarter, TTFT rises by that factor plus this share of its limit.

Both the mean and the median must rise, since a few very long prompts raise the mean on an idle cluster.
"""


def distribution(values: Floats) -> Distribution:
    known = values[~np.isnan(values)]
    if not known.size:
        return Distribution()
    p50, p90, p99, most = np.percentile(known, [50, 90, 99, 100]).tolist()
    return Distribution(mean=float(known.mean()), p50=p50, p90=p90, p99=p99, max=most)


def mean_of(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else None


def slo_outcome(
    slo: Slo, done: CompletedRequests, ttft: Distribution, tpot: Distribution, submitted: int
) -> SloOutcome:
    tpots_s = done.tpot_s
    tpot_is_within = np.isnan(tpots_s) | (tpots_s <= slo.tpot_s)
    within = (done.ttft_s <= slo.ttft_s) & tpot_is_within
    met = _meets(slo, ttft, tpot)
    return SloOutcome(**slo.model_dump(), met=met, attainment=int(within.sum()) / submitted)


def steady_state(slo: Slo, done: CompletedRequests, last_start_s: float) -> Steady | None:
    """Summarise the second half of the time in which trajectories start. The first half is warm-up."""
    if not last_start_s:
        return None
    quarter = done.arrived_s // (last_start_s / 4)
    in_third_quarter = quarter == 2
    in_last_quarter = quarter == 3
    if not (in_third_quarter.any() and in_last_quarter.any()):
        return None
    warm = in_third_quarter | in_last_quarter
    ttft = distribution(done.ttft_s[warm])
    tpot = distribution(done.tpot_s[warm])
    growing = _has_grown(done.ttft_s[in_third_quarter], done.ttft_s[in_last_quarter], slo)
    half_s = last_start_s / 2
    served = (done.finished_s >= half_s) & (done.finished_s < last_start_s)
    return Steady(
        requests_per_s=int(served.sum()) / half_s,
        output_tokens_per_s=float(done.output_tokens[served].sum()) / half_s,
        ttft_s=ttft,
        ttst_s=distribution(done.ttst_s[warm]),
        tpot_s=tpot,
        backlog_growing=growing,
        within_slo=_meets(slo, ttft, tpot) and not growing,
        window=Window(from_s=half_s, to_s=last_start_s),
        requests=int(warm.sum()),
        ttft_standard_error_s=float(done.ttft_s[warm].std() / sqrt(warm.sum())),
    )


def _has_grown(earlier_s: Floats, later_s: Floats, slo: Slo) -> bool:
    margin_s = BACKLOG_SLO_SHARE * slo.ttft_s
    mean_has_grown = later_s.mean() > BACKLOG_GROWTH * earlier_s.mean() + margin_s
    return bool(mean_has_grown and np.median(later_s) > BACKLOG_GROWTH * np.median(earlier_s) + margin_s)


def _meets(slo: Slo, ttft: Distribution, tpot: Distribution) -> bool:
    ttft_s = getattr(ttft, slo.statistic)
    tpot_s = getattr(tpot, slo.statistic)
    return ttft_s is not None and ttft_s <= slo.ttft_s and (tpot_s is None or tpot_s <= slo.tpot_s)
