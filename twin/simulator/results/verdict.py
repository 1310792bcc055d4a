"""The sentences that say what limits a run, why it misses its SLO, and how much more load fits."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from twin.simulator.results.bottleneck import describe, describe_growing_backlog
from twin.simulator.results.headroom import describe_headroom, describe_slow_steps
from twin.simulator.results.record import CompletedRequests
from twin.simulator.results.result import Distribution, Headroom, SloOutcome, Steady, Use

CACHE_FIRST = "Try a larger prefix cache first, in DRAM or a store, since many tokens are computed again."
MISSED_IN_WARM_UP = "The SLO is met after the warm-up, but not over the whole run, which is described next."
NEVER_QUICK_ENOUGH = "even for the quickest request, so more nodes will not help. Relax the limit."

_QUEUEING = "queueing, in bursts or behind long prompts. Add nodes that compute prompts, or raise their tp."
_LOADING = "loading cached KV. Keep more of it in HBM or DRAM, or read it faster."
_CAUSE_BY_PHASE = {
    "schedule": "the front end and the router's queue. Spread the arrivals out, or add nodes.",
    "read_wait": _LOADING,
    "read": _LOADING,
    "prefill_wait": _QUEUEING,
    "prefill": "computing the prompts, which more nodes do not shorten. Raise tp, or the hit rate.",
}


class JudgedRequests(NamedTuple):
    """These requests share one SLO. They miss a limit if they pass it over the whole run or after warm-up."""

    class_name: str | None
    slo: SloOutcome
    done: CompletedRequests
    ttft_s: Distribution
    tpot_s: Distribution
    steady: Steady | None

    @property
    def misses_ttft(self) -> bool:
        return self._passes(self.slo.ttft_s, self.ttft_s, self.steady.ttft_s if self.steady else None)

    @property
    def misses_tpot(self) -> bool:
        return self._passes(self.slo.tpot_s, self.tpot_s, self.steady.tpot_s if self.steady else None)

    def _passes(self, limit_s: float, *latencies: Distribution | None) -> bool:
        judged_s = (getattr(latency, self.slo.statistic) for latency in latencies if latency)
        return any(each is not None and each > limit_s for each in judged_s)


def verdict(
    judged: list[JudgedRequests],
    bottleneck: str | None,
    use: Use,
    headroom: Headroom | None,
    pace: str,
    loses_hits: bool,
) -> str:
    """Return the verdict on a run. `pace` says what sets the pace, should nothing be a limit."""
    slow_to_start = [each for each in judged if each.misses_ttft]
    slow_to_decode = [each for each in judged if each.misses_tpot]
    if bottleneck:
        sentences = [describe(bottleneck, use.mean)]
    elif slow_to_decode:
        is_colocated = slow_to_decode[0].done.is_colocated.mean() > 0.5
        sentences = [describe_slow_steps(headroom, "colocated" if is_colocated else "decode")]
        sentences += _describe_late_first_tokens(slow_to_start)
    elif any(each.steady and each.steady.backlog_growing for each in slow_to_start):
        sentences = [describe_growing_backlog(use.pressure), *_describe_late_first_tokens(slow_to_start)]
    else:
        sentences = [pace, *_describe_late_first_tokens(slow_to_start)]
        if headroom:
            sentences.append(describe_headroom(headroom))
    slow = slow_to_start + slow_to_decode
    if slow and not bottleneck and all(each.steady and each.steady.within_slo for each in slow):
        sentences.insert(0, MISSED_IN_WARM_UP)
    if loses_hits and (bottleneck or slow):
        sentences.append(CACHE_FIRST)
    return " ".join(sentences)


def _describe_late_first_tokens(slow_to_start: list[JudgedRequests]) -> Iterator[str]:
    """Yield a sentence for each cause, which names the classes that it delays most."""
    names_by_cause = defaultdict[str, list[str | None]](list)
    for requests in slow_to_start:
        names_by_cause[_why_late(requests)].append(requests.class_name)
    for cause, names in names_by_cause.items():
        classes = " and of ".join(filter(None, names))
        subject = f"The TTFT of {classes}" if classes else "TTFT"
        yield f"{subject} misses its limit, {cause}"


def _why_late(requests: JudgedRequests) -> str:
    phases_s = requests.done.phases_s()
    longest_phase = max(phases_s, key=lambda phase: phases_s[phase].sum())
    if longest_phase == "schedule" and requests.done.ttft_s.min() > requests.slo.ttft_s:
        return NEVER_QUICK_ENOUGH
    return f"and its longest part is {_CAUSE_BY_PHASE[longest_phase]}"
