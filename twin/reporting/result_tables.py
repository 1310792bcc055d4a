"""The results of `simulate` and `compare` as rows of text. There are rows only for what a cluster has."""

from collections.abc import Callable, Sequence
from typing import Literal

from twin.analysis.metrics import Metric, has_store
from twin.reporting.metric_formats import METRIC_FORMATS
from twin.simulator.results.bottleneck import RESOURCES
from twin.simulator.results.result import ClassResult, Distribution, Result
from twin.specs.roles import ROLES, Role
from twin.units import UNKNOWN, number, per_second, seconds, share, size

Cell = Callable[[Result], str]
RowFormats = dict[str, Cell]
"""Each row's label maps to the function that formats its cell for one result."""
Section = list[list[str]]
"""Each row of a section is a label, and then a cell for each result."""

ABSENT = "n/a"
"""This stands where a run lacks the pool, the store or the class that another run has."""
DESPITE_A_MISS = ", but the SLO is missed"
"""An estimate from a run's means can find room although the run's bursts or long prompts miss the SLO."""
USE_LABELS = {
    "colocated_compute": "colocated GPUs, time in use",
    "colocated_hbm": "colocated HBM held",
    "prefill_compute": "prefill GPUs, time in use",
    "decode_hbm": "decode HBM held",
    "store": "shared store, time in use",
}
"""The table gives the utilisation of these resources. The HTML report and the JSON have every one."""


def sections(results: list[Result], labels: Sequence[str] = ()) -> list[Section]:
    """Return the table's sections. Latency comes first if the workload, not the cluster, sets the JCT."""
    baseline = results[0]
    throughput = _throughput_rows(results, labels[0] if labels else baseline.policy)
    latency = _latency_rows(results)
    order = [throughput, latency] if baseline.jct_set_by == "cluster" else [latency, throughput]
    class_names = dict.fromkeys(name for result in results for name in result.classes)
    classes = [_class_rows(name, results) for name in class_names]
    formats = [*order, *classes, _request_rows(results), _kv_rows(results), _use_rows(results)]
    return [[[label, *map(cell, results)] for label, cell in rows.items()] for rows in formats]


def _throughput_rows(results: list[Result], baseline_label: str) -> RowFormats:
    baseline = results[0]
    rows: RowFormats = {"job completion time (JCT)": lambda result: seconds(result.jct_s)}
    if len(results) > 1:
        rows[f"speed-up over {baseline_label}"] = lambda result: _speed_up(result, baseline)
    rows["requests a second"] = lambda result: per_second(result.throughput.requests_per_s, 2)
    if any(result.steady for result in results):
        rows["  after warm-up"] = lambda result: per_second(_rate_after_warm_up(result), 2)
    rows["output tokens a second"] = lambda result: per_second(result.throughput.output_tokens_per_s, 0)
    return rows


def _latency_rows(results: list[Result]) -> RowFormats:
    rows: RowFormats = {"TTFT mean": lambda result: seconds(result.ttft_s.mean)}
    for phase, label in _ttft_phase_labels(results).items():
        rows[f"  {label}"] = _ttft_phase(phase)
    rows |= {
        "TTFT p50 / p99": lambda result: _percentiles(result.ttft_s),
        "1st to 2nd token p50 / p99": lambda result: _percentiles(result.ttst_s),
        "TPOT mean": lambda result: seconds(result.tpot_s.mean),
        "TPOT p50 / p99": lambda result: _percentiles(result.tpot_s),
        "SLO over the whole run": _slo_over_whole_run,
    }
    if any(result.steady for result in results):
        rows["SLO after warm-up"] = _slo_after_warm_up
        rows["  on a TTFT / TPOT of"] = _latencies_after_warm_up
    rows["requests within the SLO"] = lambda result: share(result.slo.attainment)
    return rows


def _ttft_phase_labels(results: list[Result]) -> dict[str, str]:
    """Return the phases to show. With no store, the two phases of a read count only if they took time."""
    labels = {"schedule": "front end and scheduling"}
    if all(has_store(result) and not result.hit_tokens_by_tier["dram"] for result in results):
        reads = {"read_wait": "waiting to read storage", "read": "reading storage"}
    else:
        reads = {"read_wait": "waiting to load cached KV", "read": "loading cached KV"}
    for phase, label in reads.items():
        if any(has_store(result) or result.ttft_phases_s[phase] for result in results):
            labels[phase] = label
    return labels | {"prefill_wait": "waiting for a prefill pass", "prefill": "in prefill"}


def _class_rows(name: str, results: list[Result]) -> RowFormats:
    """Return one class's block, in which it is judged by its own SLO."""
    classes = [result.classes[name] for result in results if name in result.classes]
    rows: dict[str, Callable[[ClassResult], str]] = {
        f"class {name}": lambda each: f"priority {each.priority}",
        "  SLO on TTFT": lambda each: f"{each.slo.statistic} {seconds(each.slo.ttft_s)}",
        "  TTFT mean / p99": lambda each: _mean_and_p99(each.ttft_s),
        "  SLO on TPOT": lambda each: f"{each.slo.statistic} {seconds(each.slo.tpot_s)}",
        "  TPOT mean / p99": lambda each: _mean_and_p99(each.tpot_s),
        "  SLO over the whole run": _slo_over_whole_run,
    }
    if any(each.steady for each in classes):
        rows["  SLO after warm-up"] = _slo_after_warm_up
        rows["    on a TTFT / TPOT of"] = _latencies_after_warm_up
    rows["  requests within the SLO"] = lambda each: share(each.slo.attainment)
    rows["  requests completed"] = lambda each: number(each.requests.completed)
    if any(each.requests.completed < each.requests.submitted for each in classes):
        rows["  rejected or failed"] = lambda each: number(each.requests.rejected + each.requests.failed)
    if any(each.requests.preempted for each in classes):
        rows["  requests preempted"] = lambda each: number(each.requests.preempted)
    rows["  prefix cache hit rate"] = lambda each: share(each.tokens["hit"], each.tokens["input"])
    rows["  job completion time"] = lambda each: seconds(each.jct_s)
    return {label: _of_class(name, cell) for label, cell in rows.items()}


def _request_rows(results: list[Result]) -> RowFormats:
    rows: RowFormats = {"requests completed": lambda result: number(result.requests.completed)}
    if any(_has_pool(result, "colocated") and _has_pool(result, "decode") for result in results):
        rows["  by the colocated pool"] = _requests_of("colocated")
        rows["  by prefill and decode"] = _requests_of("decode")
    rows["requests rejected"] = lambda result: number(result.requests.rejected)
    rows["requests preempted"] = lambda result: number(result.requests.preempted)
    if any(result.requests.preemptions > result.requests.preempted for result in results):
        rows["  preemptions in all"] = lambda result: number(result.requests.preemptions)
    if any(result.requests.retries or result.requests.failed for result in results):
        rows["retries after a fault"] = lambda result: number(result.requests.retries)
        rows["requests failed"] = lambda result: number(result.requests.failed)
    return rows


def _kv_rows(results: list[Result]) -> RowFormats:
    any_store = any(map(has_store, results))
    any_retention = any(
        result.hit_tokens_by_tier["decode"] or (has_store(result) and _has_pool(result, "decode"))
        for result in results
    )
    whose = "" if any(_has_pool(result, "colocated") for result in results) else "prefill's "
    rows: RowFormats = {
        "prefix cache hit rate": lambda result: share(result.tokens["hit"], result.tokens["input"]),
        f"  in {whose}HBM": _hit_rate_in("hbm"),
        f"  in {whose}DRAM": _hit_rate_in("dram"),
    }
    if any_retention:
        rows["  retained by decode"] = _if_pool("decode", _hit_rate_in("decode"))
    if any_store:
        rows["  in storage"] = _if_store(_hit_rate_in("storage"))
    rows["highest possible hit rate"] = lambda result: share(result.reusable_tokens, result.tokens["input"])
    for role in ROLES:
        if any(has_store(result) and _has_pool(result, role) for result in results):
            rows[f"KV read by {role} nodes"] = _bytes_read_by(role)
    if any_retention:
        rows["KV reused from retention"] = _if_pool("decode", lambda result: size(result.kept_bytes))
    return rows


def _use_rows(results: list[Result]) -> RowFormats:
    rows: RowFormats = {}
    for name, label in USE_LABELS.items():
        if any(_has_resource(result, name) for result in results):
            rows[label] = _use_of(name)
    rows[METRIC_FORMATS[Metric.LOAD_RATIO].label] = _load_that_fits
    rows["  in requests a second"] = _rate_that_fits
    return rows


def _has_pool(result: Result, role: Role) -> bool:
    return role in result.read_bytes


def _has_resource(result: Result, name: str) -> bool:
    """A colocated cluster reports `prefill_compute` too, though it has no prefill GPUs."""
    role = RESOURCES[name].role
    return name in result.use.mean and (role is None or _has_pool(result, role))


def _if_pool(role: Role, cell: Cell) -> Cell:
    return lambda result: cell(result) if _has_pool(result, role) else ABSENT


def _if_store(cell: Cell) -> Cell:
    return lambda result: cell(result) if has_store(result) else ABSENT


def _of_class(name: str, cell: Callable[[ClassResult], str]) -> Cell:
    return lambda result: cell(result.classes[name]) if name in result.classes else ABSENT


def _requests_of(role: Role) -> Cell:
    return _if_pool(role, lambda result: number(result.requests_by_pool[role]))


def _bytes_read_by(role: Role) -> Cell:
    return _if_store(_if_pool(role, lambda result: size(result.read_bytes[role])))


def _use_of(name: str) -> Cell:
    return lambda result: share(result.use.mean[name]) if _has_resource(result, name) else ABSENT


def _ttft_phase(phase: str) -> Cell:
    return lambda result: seconds(result.ttft_phases_s[phase])


def _hit_rate_in(tier: Literal["hbm", "dram", "decode", "storage"]) -> Cell:
    return lambda result: share(result.hit_tokens_by_tier[tier], result.tokens["input"])


def _speed_up(result: Result, baseline: Result) -> str:
    if not baseline.jct_s or not result.jct_s:
        return UNKNOWN
    return f"{baseline.jct_s / result.jct_s:.2f}x"


def _load_that_fits(result: Result) -> str:
    if result.headroom is None:
        return UNKNOWN
    ratio = result.headroom.load_ratio
    if not ratio:
        return "none"
    meets_slo = result.slo.met and (result.steady is None or result.steady.within_slo)
    return f"{per_second(ratio)}x this rate{DESPITE_A_MISS if ratio > 1 and not meets_slo else ''}"


def _rate_that_fits(result: Result) -> str:
    return per_second(result.headroom.requests_per_s) if result.headroom else UNKNOWN


def _rate_after_warm_up(result: Result) -> float | None:
    return result.steady.requests_per_s if result.steady else None


def _latencies_after_warm_up(result: Result | ClassResult) -> str:
    """Return the TTFT and the TPOT that the SLO judges."""
    if result.steady is None:
        return UNKNOWN
    latencies = [result.steady.ttft_s, result.steady.tpot_s]
    return " / ".join(seconds(getattr(each, result.slo.statistic)) for each in latencies)


def _percentiles(distribution: Distribution) -> str:
    return f"{seconds(distribution.p50)} / {seconds(distribution.p99)}"


def _mean_and_p99(distribution: Distribution) -> str:
    return f"{seconds(distribution.mean)} / {seconds(distribution.p99)}"


def _slo_over_whole_run(result: Result | ClassResult) -> str:
    return "met" if result.slo.met else "missed"


def _slo_after_warm_up(result: Result | ClassResult) -> str:
    if result.steady is None:
        return UNKNOWN
    if result.steady.within_slo:
        return "met"
    return "missed: the backlog grows" if result.steady.backlog_growing else "missed"
