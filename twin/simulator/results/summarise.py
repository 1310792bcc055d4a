"""Turning the record of a finished run into its result."""

import numpy as np

from twin.cost.bounds import bottleneck_free_range, gb_per_pflop
from twin.simulator.results.bottleneck import describe_pace, find_bottleneck, resources_of
from twin.simulator.results.headroom import estimate_headroom
from twin.simulator.results.latency import distribution, mean_of, slo_outcome, steady_state
from twin.simulator.results.notes import assumptions, loses_hits, run_warnings
from twin.simulator.results.record import CompletedRequests, Floats, RunCounts, RunRecord, UseSeries
from twin.simulator.results.result import (
    Bounds,
    ClassResult,
    JctCause,
    Requests,
    Result,
    SloOutcome,
    Steady,
    Throughput,
    Timeline,
    TokenKind,
    Use,
)
from twin.simulator.results.trust import is_inside_fit, saturation_warnings, trust_of
from twin.simulator.results.verdict import JudgedRequests, verdict
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import Role
from twin.specs.scenario import Scenario
from twin.workloads.load import LoadedWorkload

DIGITS = 4
"""Series are rounded to this many decimals, which keeps a result small."""
RATE_DIGITS = 7


def summarise(scenario: Scenario, load: LoadedWorkload, record: RunRecord) -> Result:
    done = record.completed
    counts = RunCounts.total_of(record.counts)
    completed = len(done.arrived_s)
    tokens = _tokens(done)
    jct_s = _jct_s(done)
    jct_set_by = _jct_set_by(load, record, jct_s)
    classes = _classes(scenario, load, record)

    weights = _interval_weights(record.use, done)
    sequences = _colocated_sequences(scenario, record.use, done)
    series = record.use._replace(by_resource=record.use.by_resource | sequences)
    use = _use(series, resources_of(scenario.cluster, scenario.policy), weights)
    timeline = _timeline(use.times_s, done)
    bottleneck = find_bottleneck(use.pressure)
    busy_requests_per_s = float(np.average(timeline.requests_per_s, weights=weights))
    tpot = distribution(done.tpot_s)
    ttft = distribution(done.ttft_s)
    slo = slo_outcome(scenario.slo, done, ttft, tpot, counts.submitted)
    steady = steady_state(scenario.slo, done, max(load.starts_s))
    judged = _judged_classes(classes, done) or [JudgedRequests(None, slo, done, ttft, tpot, steady)]
    misses_tpot = any(each.misses_tpot for each in judged)
    headroom = estimate_headroom(scenario, done, busy_requests_per_s, use.pressure, misses_tpot)
    is_paced = all(part.requests_per_s for part in scenario.workload.parts)
    pace = describe_pace(jct_set_by, is_steady=not load.trajectories, is_paced=is_paced)
    limit = verdict(judged, bottleneck, use, headroom, pace, loses_hits(done, counts))
    longest_tokens = (done.input_tokens + done.output_tokens).max(initial=0)
    return Result(
        policy=scenario.policy.preset,
        requests=_requests(counts, done),
        tokens_submitted={
            "input": tokens["input"] + counts.unserved_input_tokens,
            "output": tokens["output"] + counts.unserved_output_tokens,
        },
        tokens=tokens,
        hit_tokens_by_tier=counts.local_hits._asdict() | {"storage": tokens["hit"] - sum(counts.local_hits)},
        reusable_tokens=counts.reusable_tokens,
        requests_by_pool=_requests_by_pool(scenario.cluster, done),
        jct_s=jct_s,
        jct_set_by=jct_set_by,
        throughput=Throughput(
            requests_per_s=_per(completed, jct_s),
            input_tokens_per_s=_per(tokens["input"], jct_s),
            output_tokens_per_s=_per(tokens["output"], jct_s),
        ),
        ttft_s=ttft,
        ttst_s=distribution(done.ttst_s),
        tpot_s=tpot,
        ttft_phases_s={phase: mean_of(times_s) for phase, times_s in done.phases_s().items()},
        slo=_by_every_class(slo, classes),
        steady=_steady_by_every_class(steady, classes),
        classes=classes,
        read_bytes={role: round(size) for role, size in record.read_bytes.items()},
        kept_bytes=round(record.retained_sent_bytes),
        write_bytes=round(record.write_bytes),
        use=use,
        timeline=timeline,
        bottleneck=limit if completed else "No request fits in memory.",
        bottleneck_resource=bottleneck,
        headroom=headroom,
        bounds=_bounds(scenario.cluster, completed, tokens["input"], tokens["hit"]),
        trust=trust_of(scenario.cluster.calibration, is_inside_fit(scenario.cluster, longest_tokens)),
        warnings=[
            *load.notes,
            *run_warnings(scenario, done, counts),
            *saturation_warnings(bottleneck, use.mean),
        ],
        assumptions=list(assumptions(scenario, use.mean)),
    )


def _requests(counts: RunCounts, done: CompletedRequests) -> Requests:
    return Requests(
        submitted=counts.submitted,
        completed=len(done.arrived_s),
        rejected=counts.rejected.total(),
        rejected_because=counts.rejected,
        failed=counts.failed,
        retries=counts.retries,
        preempted=counts.preempted,
        preemptions=counts.preemptions,
    )


def _requests_by_pool(cluster: ClusterSpec, done: CompletedRequests) -> dict[Role, int]:
    return {role: int((done.is_colocated == (role == "colocated")).sum()) for role in cluster.pools}


def _tokens(done: CompletedRequests) -> dict[TokenKind, int]:
    return {
        "input": int(done.input_tokens.sum()),
        "hit": int(done.hit_tokens.sum()),
        "output": int(done.output_tokens.sum()),
    }


def _jct_s(done: CompletedRequests) -> float | None:
    return float(done.finished_s.max()) if done.finished_s.size else None


def _classes(scenario: Scenario, load: LoadedWorkload, record: RunRecord) -> dict[str, ClassResult]:
    results = {}
    for index, each in enumerate(scenario.workload.classes):
        done = record.completed.where(record.completed.class_index == index)
        counts = record.counts[index]
        slo = scenario.slos[index]
        ttft = distribution(done.ttft_s)
        tpot = distribution(done.tpot_s)
        results[each.name] = ClassResult(
            priority=each.priority,
            requests=_requests(counts, done),
            tokens=_tokens(done),
            jct_s=_jct_s(done),
            ttft_s=ttft,
            tpot_s=tpot,
            slo=slo_outcome(slo, done, ttft, tpot, counts.submitted),
            steady=steady_state(slo, done, max(load.classes[index].starts_s)),
        )
    return results


def _judged_classes(classes: dict[str, ClassResult], done: CompletedRequests) -> list[JudgedRequests]:
    judged = []
    for index, (name, each) in enumerate(classes.items()):
        own = done.where(done.class_index == index)
        judged.append(JudgedRequests(name, each.slo, own, each.ttft_s, each.tpot_s, each.steady))
    return judged


def _by_every_class(outcome: SloOutcome, classes: dict[str, ClassResult]) -> SloOutcome:
    """Judge a run by its classes' own SLOs, if it has classes."""
    if not classes:
        return outcome
    attainments = [each.slo.attainment for each in classes.values()]
    submitted = [each.requests.submitted for each in classes.values()]
    return outcome.model_copy(
        update={
            "met": all(each.slo.met for each in classes.values()),
            "attainment": float(np.average(attainments, weights=submitted)),
        }
    )


def _steady_by_every_class(steady: Steady | None, classes: dict[str, ClassResult]) -> Steady | None:
    """Judge each class after its own warm-up, or over the whole run if it has no steady state."""
    if not (steady and classes):
        return steady
    within_slo = all(each.steady.within_slo if each.steady else each.slo.met for each in classes.values())
    growing = any(each.steady and each.steady.backlog_growing for each in classes.values())
    return steady.model_copy(update={"within_slo": within_slo, "backlog_growing": growing})


def _per(count: int, seconds: float | None) -> float | None:
    return count / seconds if seconds else None


def _interval_weights(series: UseSeries, done: CompletedRequests) -> Floats:
    """Weight each interval by the time that requests spent in the cluster during it."""
    spent_s = _summed_ages_s(done.arrived_s, series.ends_s) - _summed_ages_s(done.finished_s, series.ends_s)
    return np.diff(spent_s, prepend=0).clip(1e-9)


def _colocated_sequences(scenario: Scenario, series: UseSeries, done: CompletedRequests) -> dict[str, Floats]:
    """Return the requests that a colocated engine runs in each interval, as a share of `batch_sequences`."""
    cluster = scenario.cluster
    if not cluster.colocated:
        return {}
    served = done.where(done.is_colocated == 1)
    ends_s = series.ends_s
    spent_s = _summed_ages_s(served.prefill_started_s, ends_s) - _summed_ages_s(served.finished_s, ends_s)
    running = np.diff(spent_s, prepend=0) / ends_s[0]
    places = cluster.colocated.gpus / cluster.colocated.tp * scenario.policy.batch_sequences
    return {"colocated_sequences": (running / places).clip(0, 1)}


def _use(series: UseSeries, resources: list[str], weights: Floats) -> Use:
    def mean(values: Floats) -> float:
        return round(float(np.average(values, weights=weights)), DIGITS)

    return Use(
        times_s=series.ends_s.tolist(),
        series={name: series.by_resource[name].round(DIGITS).tolist() for name in resources},
        mean={name: mean(series.by_resource[name]) for name in resources},
        fullness={name: mean(values) for name, values in series.fullness.items()},
    )


def _summed_ages_s(events_s: Floats, times_s: Floats) -> Floats:
    """Return, for each time, the sum of the ages of the events before it."""
    intervals = np.searchsorted(times_s, events_s)
    bins = len(times_s) + 1  # The last bin takes the events after the last time.
    counts = np.bincount(intervals, minlength=bins)[:-1].cumsum()
    sums_s = np.bincount(intervals, weights=events_s, minlength=bins)[:-1].cumsum()
    return np.asarray(counts * times_s - sums_s)


def _timeline(ends_s: list[float], done: CompletedRequests) -> Timeline:
    edges_s = [0, *ends_s]
    interval_s = ends_s[0]
    counts, _ = np.histogram(done.first_token_s, edges_s)
    sums_s, _ = np.histogram(done.first_token_s, edges_s, weights=done.ttft_s)
    means_s = [
        round(sum_s / count, DIGITS) if count else None for sum_s, count in zip(sums_s, counts, strict=True)
    ]
    # A slow trace's rates are too small for a fixed number of decimals.
    rates = [float(f"{count / interval_s:.{RATE_DIGITS}g}") for count in counts]
    return Timeline(requests_per_s=rates, ttft_s=means_s)


def _jct_set_by(load: LoadedWorkload, record: RunRecord, jct_s: float | None) -> JctCause:
    """Blame the workload's own clock where it accounts for over half of the job."""
    if jct_s is None:
        return "cluster"
    if load.trajectories and record.most_think_s > jct_s / 2:
        return "think time"
    return "arrivals" if max(load.starts_s) > jct_s / 2 else "cluster"


def _bounds(cluster: ClusterSpec, requests: int, input_tokens: int, hit_tokens: int) -> Bounds:
    intensity = None
    if input_tokens > hit_tokens:
        token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        mean_append = (input_tokens - hit_tokens) / requests
        intensity = gb_per_pflop(cluster.model, hit_tokens / requests, mean_append, token_bytes)
    prefill = cluster.prefill
    decode = cluster.decode
    if not (prefill and decode):
        return Bounds(pd_ratio=None, bottleneck_free_pd_range=None, gb_per_pflop=intensity)
    return Bounds(
        pd_ratio=prefill.nodes / decode.nodes,
        bottleneck_free_pd_range=bottleneck_free_range(prefill.hardware, decode.hardware),
        gb_per_pflop=intensity,
    )
