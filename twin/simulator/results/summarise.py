"""Turns a finished run into its result."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from twin.cost.bounds import bottleneck_free_range, gb_per_pflop
from twin.simulator.monitor import Monitor
from twin.simulator.request import Completed, Floats
from twin.simulator.results.bottleneck import RESOURCES, describe, find_bottleneck
from twin.simulator.results.result import (
    Bounds,
    Distribution,
    Requests,
    Result,
    SloOutcome,
    Steady,
    Throughput,
    Timeline,
    Use,
)
from twin.simulator.results.trust import near_saturation, outside_fit, trust_of
from twin.simulator.twin import Twin
from twin.specs.cluster import ClusterSpec
from twin.specs.scenario import Scenario
from twin.specs.workload import Slo
from twin.workloads.load import LoadedWorkload


def summarise(scenario: Scenario, load: LoadedWorkload, twin: Twin, monitor: Monitor) -> Result:
    done, local = twin.log.take(), twin.paths.local_hit_tokens
    use = _use(monitor, done)
    completed, rejected = len(done.arrived_s), twin.unserved_tokens
    inputs, hits, outputs = (int(column.sum()) for column in done[:3])
    jct_s = float(done.finished_s.max()) if completed else None
    jct_set_by = _jct_set_by(load, twin, done) if completed else "cluster"
    ttft, tpot, resource = distribution(done.ttft_s), distribution(done.tpot_s), find_bottleneck(use.mean)
    return Result(
        policy=scenario.policy.preset,
        requests=Requests(
            submitted=twin.submitted,
            completed=completed,
            rejected=twin.rejected.total(),
            rejected_because=twin.rejected,
            failed=twin.faults.failed,
            retries=twin.faults.retried,
        ),
        tokens_submitted={"input": inputs + rejected["input"], "output": outputs + rejected["output"]},
        tokens={"input": inputs, "hit": hits, "output": outputs},
        hit_tokens_by_tier={tier: local[tier] for tier in ("hbm", "dram", "decode")}
        | {"storage": hits - local.total()},
        jct_s=jct_s,
        jct_set_by=jct_set_by,
        throughput=Throughput(
            requests_per_s=jct_s and completed / jct_s,
            input_tokens_per_s=jct_s and inputs / jct_s,
            output_tokens_per_s=jct_s and outputs / jct_s,
        ),
        ttft_s=ttft,
        ttst_s=distribution(done.second_token_s - done.first_token_s),
        tpot_s=tpot,
        ttft_phases_s={name: float(times.mean()) if completed else None for name, times in done.phases_s()},
        slo=_slo(scenario.slo, done, ttft, tpot, twin.submitted),
        steady=_steady(scenario.slo, done, max(load.starts_s)) if max(load.starts_s) else None,
        read_bytes={
            fleet.role: round(sum(host.storage_rx.booked_bytes for host in fleet.hosts))
            for fleet in (twin.prefill, twin.decode)
        },
        kept_bytes=sum(host.fed_bytes for host in twin.decode.hosts),
        write_bytes=round(sum(host.storage_tx.booked_bytes for host in twin.decode.hosts)),
        use=use,
        timeline=_timeline(use.times_s, done),
        bottleneck=describe(resource, use.mean, jct_set_by) if completed else "No request fits in memory.",
        bottleneck_resource=resource,
        bounds=_bounds(scenario.cluster, completed, inputs, hits),
        trust=trust_of(scenario.cluster.calibration),
        warnings=[*load.notes, *_warnings(scenario.cluster, done, use, resource)],
    )


def distribution(values: Floats) -> Distribution:
    values = values[~np.isnan(values)]
    if not values.size:
        return Distribution()
    p50, p90, p99, most = np.percentile(values, [50, 90, 99, 100]).tolist()
    return Distribution(mean=float(values.mean()), p50=p50, p90=p90, p99=p99, max=most)


def _use(monitor: Monitor, done: Completed) -> Use:
    ends_s, series = monitor.series()
    spent_s = _seconds_since(done.arrived_s, ends_s) - _seconds_since(done.finished_s, ends_s)
    weights = np.diff(spent_s, prepend=0).clip(1e-9)
    return Use(
        times_s=ends_s.tolist(),
        series={name: series[name].round(4).tolist() for name in RESOURCES},
        mean={name: round(float(np.average(series[name], weights=weights)), 4) for name in RESOURCES},
    )


def _timeline(ends_s: list[float], done: Completed) -> Timeline:
    counts, sums_s = (
        np.histogram(done.first_token_s, [0, *ends_s], weights=each)[0] for each in (None, done.ttft_s)
    )
    return Timeline(
        requests_per_s=(counts / ends_s[0]).round(4).tolist(),
        ttft_s=[
            round(sum_s / count, 4) if count else None for sum_s, count in zip(sums_s, counts, strict=True)
        ],
    )


def _seconds_since(events_s: Floats, times_s: Floats) -> Floats:
    """At each time, the sum of the ages of the events before it."""
    before = np.searchsorted(times_s, events_s)
    counts, sums = (np.bincount(before, each, len(times_s) + 1)[:-1].cumsum() for each in (None, events_s))
    return np.asarray(counts * times_s - sums)


def _jct_set_by(
    load: LoadedWorkload, twin: Twin, done: Completed
) -> Literal["cluster", "arrivals", "think time"]:
    if load.trajectories and twin.most_think_s > 0.5 * done.finished_s.max():
        return "think time"
    return "arrivals" if max(load.starts_s) > 0.5 * done.finished_s.max() else "cluster"


def _slo(slo: Slo, done: Completed, ttft: Distribution, tpot: Distribution, submitted: int) -> SloOutcome:
    within = (done.ttft_s <= slo.ttft_s) & ~(done.tpot_s > slo.tpot_s)
    return SloOutcome(
        **slo.model_dump(), met=_meets(slo, ttft, tpot), attainment=int(within.sum()) / submitted
    )


def _meets(slo: Slo, ttft: Distribution, tpot: Distribution) -> bool:
    ttft_s, tpot_s = getattr(ttft, slo.statistic), getattr(tpot, slo.statistic)
    return ttft_s is not None and ttft_s <= slo.ttft_s and (tpot_s is None or tpot_s <= slo.tpot_s)


def _steady(slo: Slo, done: Completed, last_start_s: float) -> Steady | None:
    """A backlog grows if TTFT rises by half, and by a tenth of its limit, over the last two quarters."""
    quarter = done.arrived_s // (last_start_s / 4 or 1)
    third, last, ttft_s = quarter == 2, quarter == 3, done.ttft_s
    if not (third.any() and last.any()):
        return None
    warm = third | last
    ttft, tpot = distribution(ttft_s[warm]), distribution(done.tpot_s[warm])
    growing = bool(ttft_s[last].mean() > 1.5 * ttft_s[third].mean() + 0.1 * slo.ttft_s)
    served = (done.finished_s >= last_start_s / 2) & (done.finished_s < last_start_s)
    return Steady(
        requests_per_s=int(served.sum()) / (last_start_s / 2),
        output_tokens_per_s=float(done.output_tokens[served].sum()) / (last_start_s / 2),
        ttft_s=ttft,
        ttst_s=distribution(done.second_token_s[warm] - done.first_token_s[warm]),
        tpot_s=tpot,
        backlog_growing=growing,
        within_slo=_meets(slo, ttft, tpot) and not growing,
    )


def _bounds(cluster: ClusterSpec, requests: int, inputs: int, hits: int) -> Bounds:
    token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
    ratio = None
    if inputs > hits:
        ratio = gb_per_pflop(cluster.model, hits / requests, (inputs - hits) / requests, token_bytes)
    return Bounds(
        pd_ratio=cluster.prefill.nodes / cluster.decode.nodes,
        bottleneck_free_pd_range=bottleneck_free_range(cluster.prefill.hardware, cluster.decode.hardware),
        gb_per_pflop=ratio,
    )


def _warnings(cluster: ClusterSpec, done: Completed, use: Use, bottleneck: str | None) -> Iterator[str]:
    lengths = done.input_tokens + done.output_tokens
    if too_long := int((lengths > cluster.model.max_positions).sum()):
        yield f"{too_long:,} requests pass the model's limit of {cluster.model.max_positions:,} positions."
    if cluster.model.experts is None and any(
        side.ep or side.dp for side in (cluster.prefill, cluster.decode)
    ):
        yield "The model has no experts, so ep and dp are ignored and each engine runs alone."
    gpus = (cluster.prefill.hardware.gpu, cluster.decode.hardware.gpu)
    yield from outside_fit(cluster.calibration, gpus, lengths.max(initial=0))
    if bottleneck:
        yield near_saturation(RESOURCES[bottleneck], use.mean[bottleneck])
