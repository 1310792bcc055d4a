"""Results side by side as rows of text, for the terminal and the HTML report alike."""

from collections.abc import Callable

from twin.simulator.results.result import Distribution, Result
from twin.units import UNKNOWN, number, seconds, share, size

Rows = dict[str, Callable[[Result], str]]

KEEPING_NEEDS = (
    "Keeping KV needs engines whose decode side holds a finished turn and feeds it to prefill. vLLM"
    " does so from HBM, with bidirectional NIXL; no engine that we know of splits a read."
)
PHASES = {
    "schedule": "waiting for engines",
    "read_wait": "in the read queue",
    "read": "reading storage",
    "prefill_wait": "waiting for a pass",
    "prefill": "in prefill",
}


def sections(results: list[Result]) -> list[list[list[str]]]:
    """Latency leads where the workload's own clock, not the cluster, sets JCT."""
    base = results[0]
    work: Rows = {
        "JCT": lambda r: seconds(r.jct_s),
        "speed-up": lambda r: f"{base.jct_s / r.jct_s:.2f}x" if base.jct_s and r.jct_s else UNKNOWN,
        "requests a second": lambda r: number(r.throughput.requests_per_s, 2),
        "output tokens a second": lambda r: number(r.throughput.output_tokens_per_s),
    }
    if len(results) == 1:
        del work["speed-up"]
    latency: Rows = {
        "TTFT mean": lambda r: seconds(r.ttft_s.mean),
        **{f"  {label}": _phase(phase) for phase, label in PHASES.items()},
        "TTFT p50 / p99": lambda r: _percentiles(r.ttft_s),
        "second token p50 / p99": lambda r: _percentiles(r.ttst_s),
        "TPOT mean": lambda r: seconds(r.tpot_s.mean),
        "TPOT p50 / p99": lambda r: _percentiles(r.tpot_s),
        f"SLO on the {base.slo.statistic}": lambda r: "met" if r.slo.met else "missed",
        "requests within the SLO": lambda r: share(r.slo.attainment),
    }
    if base.steady:
        latency["SLO after warm-up"] = _steady
    traffic: Rows = {
        "completed / rejected": lambda r: f"{r.requests.completed:,} / {r.requests.rejected:,}",
        "input tokens hit": lambda r: share(r.tokens["hit"], r.tokens["input"]),
        "  in HBM": lambda r: share(r.hit_tokens_by_tier["hbm"], r.tokens["input"]),
        "  in DRAM": lambda r: share(r.hit_tokens_by_tier["dram"], r.tokens["input"]),
        "  kept by decode": lambda r: share(r.hit_tokens_by_tier["decode"], r.tokens["input"]),
        "  in storage": lambda r: share(r.hit_tokens_by_tier["storage"], r.tokens["input"]),
        "read by prefill": lambda r: size(r.read_bytes["prefill"]),
        "read by decode": lambda r: size(r.read_bytes["decode"]),
        "fed from decode, unread": lambda r: size(r.kept_bytes),
        "GB of KV a PFLOP": lambda r: number(r.bounds.gb_per_pflop, 1),
    }
    if any(result.requests.retries or result.requests.failed for result in results):
        traffic = {"retries / failed": lambda r: f"{r.requests.retries:,} / {r.requests.failed:,}"} | traffic
    order = (work, latency, traffic) if base.jct_set_by == "cluster" else (latency, work, traffic)
    return [[[label, *map(cell, results)] for label, cell in rows.items()] for rows in order]


def notes(results: list[Result]) -> list[str]:
    base = results[0]
    found = [f"JCT is set by the workload's {base.jct_set_by}, so judge by latency."] * (
        base.jct_set_by != "cluster"
    )
    for result in results:
        found += [
            f"{count:,} rejected: {reason}." for reason, count in result.requests.rejected_because.items()
        ]
    if any(result.kept_bytes for result in results):
        found.append(KEEPING_NEEDS)
    if free := base.bounds.bottleneck_free_pd_range:
        span = f"from {free[0]:.2f} to {free[1]:.2f}, no other link saturates before the storage NICs"
    else:
        span = "at any P/D, another link saturates before the storage NICs"
    found.append(f"P/D is {base.bounds.pd_ratio:.2f}; {span}.")
    if base.trust.fitted_to:
        found.append(f"The parameters ({base.trust.calibration}) are fitted to {base.trust.fitted_to}.")
    for result in results:
        alone = [each for each in result.warnings if any(each not in other.warnings for other in results)]
        found += [f"{result.policy}: {each}" if each in alone else each for each in result.warnings]
    if len({result.requests.completed for result in results}) > 1:
        found.insert(0, "The policies complete different requests, so their figures do not compare.")
    return list(dict.fromkeys(found))


def _steady(result: Result) -> str:
    if result.steady is None:
        return UNKNOWN
    return (
        "met" if result.steady.within_slo else "backlog grows" if result.steady.backlog_growing else "missed"
    )


def _phase(name: str) -> Callable[[Result], str]:
    return lambda result: seconds(result.ttft_phases_s[name])


def _percentiles(distribution: Distribution) -> str:
    return f"{seconds(distribution.p50)} / {seconds(distribution.p99)}"
