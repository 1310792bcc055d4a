"""These rules find something that is broken, as opposed to something that is full."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from twin.specs.roles import Role
from twin.specs.topology import NicRole
from twin.telemetry.diagnosis.evidence import (
    MAX_EVIDENCE_LINES,
    Diagnosis,
    Evidence,
    list_names,
    requests_wait,
)
from twin.telemetry.figures import Figures
from twin.telemetry.views import NodeView, StepTimes, link_speed
from twin.units import seconds

RESTART_INSTANCES = "Restart those instances, or mend the errors that the gateway reports for them."


def dead_engines(evidence: Evidence) -> Diagnosis | None:
    # The window still holds the queue of an outage that has ended, so the last second decides.
    queued = (evidence.last_second or evidence.figures).queued_for("dead_engines")
    if not queued:
        return None
    return Diagnosis(
        cause="dead_engines",
        summary="Every instance in one pool is out of service.",
        evidence=[f"{requests_wait(queued)} at the gateway for a live instance"],
        next_step="Restart or replace its instances, or mend the errors that the gateway reports for them.",
    )


def failing_engines(evidence: Evidence) -> Diagnosis | None:
    if not evidence.engine_failures:
        return None
    return Diagnosis(
        cause="failing_engines",
        summary="Some instances are out of service, or fail the gateway's requests.",
        evidence=[evidence.engine_failures],
        next_step=RESTART_INSTANCES,
    )


FAILURES_PER_REQUEST = 0.01
"""As a rule of thumb, failures matter once there is one for every hundred requests."""


def failing_transfers(evidence: Evidence) -> Diagnosis | None:
    failures = _frequent_failures(evidence.figures.failed_transfers_per_s, evidence.figures)
    if not failures:
        return None
    ends = "prefill and decode" if evidence.shape.is_disaggregated else "the engines"
    return Diagnosis(
        cause="failing_transfers",
        summary="KV transfers are failing.",
        evidence=[failures],
        next_step=f"Read the engines' connector logs. Check the fabric between {ends}, and any offload tier.",
    )


def failing_store(evidence: Evidence) -> Diagnosis | None:
    failures = _frequent_failures(evidence.figures.store_failures_per_s, evidence.figures)
    if not failures:
        return None
    return Diagnosis(
        cause="failing_store",
        summary="Reads or writes of the store are failing, so prompts are recomputed.",
        evidence=[failures],
        next_step="Check that the store is up, mounted and not full. The engines' logs give the error.",
    )


def _frequent_failures(failures_per_s: float | None, figures: Figures) -> str | None:
    """Describe the failures, unless they are few beside the requests."""
    requests_per_s = figures.requests_per_s or 0
    if not failures_per_s or failures_per_s < FAILURES_PER_REQUEST * requests_per_s:
        return None
    if not requests_per_s:
        return f"{failures_per_s:.3g} fail a second"
    return f"{failures_per_s:.3g} fail a second, against {requests_per_s:.3g} requests"


DEGRADED_SPEED_SHARE = 0.6
"""A link is degraded at this share of its best peer's speed. That catches one that has fallen to half."""


class _LinkFault(NamedTuple):
    node: str
    symptom: str


def degraded_link(evidence: Evidence) -> Diagnosis | None:
    reported = [_LinkFault(node.name, fault) for node in evidence.nodes for fault in node.link_faults]
    faults = reported + _slow_nics(evidence.nodes) + _slow_readers(evidence.nodes)
    if not faults:
        return None
    names = sorted({fault.node for fault in faults})
    subject = "A link is" if len(names) == 1 else "Links are"
    return Diagnosis(
        cause="degraded_link",
        summary=f"{subject} down or degraded on {list_names(names)}.",
        evidence=[f"{fault.node}: {fault.symptom}" for fault in faults[:MAX_EVIDENCE_LINES]],
        next_step="Check that port's cable, optics and switch port. Drain the node if its pool can spare it.",
        subjects=names,
    )


def _slow_nics(nodes: Sequence[NodeView]) -> list[_LinkFault]:
    """Describe each NIC whose line rate is well below that of the same kind of NIC elsewhere in its pool."""
    fastest: dict[tuple[Role | None, NicRole], float] = {}
    for node in nodes:
        for nic in node.slowest_nics.values():
            peers = (node.role, nic.role)
            fastest[peers] = max(fastest.get(peers, 0), nic.speed_bytes_per_s or 0)
    faults = []
    for node in nodes:
        for nic in node.slowest_nics.values():
            peer_speed = fastest[node.role, nic.role]
            if nic.speed_bytes_per_s and nic.speed_bytes_per_s <= DEGRADED_SPEED_SHARE * peer_speed:
                speeds = f"{link_speed(nic.speed_bytes_per_s)}, and its peers at {link_speed(peer_speed)}"
                faults.append(_LinkFault(node.name, f"{nic.name} runs at {speeds}"))
    return faults


def _slow_readers(nodes: Sequence[NodeView]) -> list[_LinkFault]:
    """Describe each node whose reads reach a much smaller share of line rate than the best node's do."""
    share_by_node = {
        node.name: node.bandwidth.bytes_per_s / node.storage_bytes_per_s
        for node in nodes
        if node.bandwidth.bytes_per_s is not None and node.storage_bytes_per_s
    }
    best = max(share_by_node.values(), default=0)
    return [
        _LinkFault(name, f"reads reach {share:.0%} of line rate, and a peer's reach {best:.0%}")
        for name, share in share_by_node.items()
        if share <= DEGRADED_SPEED_SHARE * best
    ]


MIN_RANKS_COMPARED = 3
"""The median of fewer ranks would be moved by the slow one."""
MIN_STEPS_COMPARED = 3
"""As a rule of thumb, a rank with fewer recent observations has no reliable step time."""
SLOW_STEP_FACTOR = 1.7
"""As a rule of thumb, a rank is slow if its steps take this many times the median rank's."""
SLOW_FOR_ITS_BATCH_FACTOR = 1.3
"""A larger batch also slows a step, so the time for each request must be this many times the median too."""
FIXED_STEP_COST_REQUESTS = 4
"""As a rule of thumb, the part of a step that does not grow with the batch costs as much as four requests."""
MOSTLY_WAITING = 0.5
"""Decode's ranks are not compared once this many requests wait for each one that runs."""
MORE_PROMPTS_FACTOR = 1.1
"""Prompts slow a colocated rank's steps, so one that computes this many times the median's is not blamed."""
SLOW_THROUGHOUT_FACTOR = 1.5
"""A long prompt stalls a few answers, and a slow GPU slows all. So its mean speed must be this much lower."""


def slow_rank(evidence: Evidence) -> Diagnosis | None:
    slow_gpus = [f"{node.name}: {node.slow_gpu}" for node in evidence.nodes if node.slow_gpu]
    slow = (
        slow_gpus + _ranks_with_slow_steps(evidence, "decode") + _ranks_with_slow_steps(evidence, "colocated")
    )
    if not slow:
        return None
    return Diagnosis(
        cause="slow_rank",
        summary="One rank is slower than its peers, and holds back the ranks that run in lockstep with it.",
        evidence=slow[:MAX_EVIDENCE_LINES],
        next_step="Check that GPU's clocks, temperature and Xid errors, and replace its instance.",
    )


def _ranks_with_slow_steps(evidence: Evidence, role: Role) -> list[str]:
    figures = evidence.figures
    # The TPOT of a request that waits for a place in decode's batch shows that queue, and not a step.
    if role == "decode" and (figures.waiting.decode or 0) >= MOSTLY_WAITING * (figures.running.decode or 0):
        return []
    instances = [instance for instance in evidence.instances if instance.role == role]
    steps_s = [
        total_s / steps
        for instance in instances
        for steps, total_s, _, _ in instance.step_times.values()
        if steps >= MIN_STEPS_COMPARED
    ]
    if len(steps_s) < MIN_RANKS_COMPARED:
        return []
    usual_step_s = median(steps_s)
    if max(steps_s) <= SLOW_STEP_FACTOR * usual_step_s:
        return []
    ranks = {
        f"{instance.name} rank {rank}": times
        for instance in instances
        for rank, times in instance.step_times.items()
        if times.steps >= MIN_STEPS_COMPARED
    }
    usual_batch = median(times.mean_batch for times in ranks.values())
    usual_request_s = _time_per_request_s(usual_step_s, usual_batch)
    slowed_by_prompts = _ranks_slowed_by_prompts(evidence, ranks) if role == "colocated" else set()
    return [
        f"{name} takes {seconds(times.mean_s)} a token, its peers {seconds(usual_step_s)} at a similar load"
        for name, times in ranks.items()
        if name not in slowed_by_prompts
        and times.mean_s > SLOW_STEP_FACTOR * usual_step_s
        and _time_per_request_s(times.mean_s, times.mean_batch) > SLOW_FOR_ITS_BATCH_FACTOR * usual_request_s
    ]


def _ranks_slowed_by_prompts(evidence: Evidence, ranks: dict[str, StepTimes]) -> set[str]:
    """Return the colocated ranks whose prompts would explain it if their steps were slow."""
    rates = {name: load.uncached_tokens_per_s for name, load in evidence.colocated_loads().items()}
    usual_rate = median(rates.values()) if rates else 0
    usual_speed = median(times.mean_speed for times in ranks.values())
    with_more_prompts = {name for name, rate in rates.items() if rate > MORE_PROMPTS_FACTOR * usual_rate}
    mostly_quick = {
        name for name, times in ranks.items() if SLOW_THROUGHOUT_FACTOR * times.mean_speed > usual_speed
    }
    return with_more_prompts | mostly_quick


def _time_per_request_s(step_s: float, batch: float) -> float:
    return step_s / (batch + FIXED_STEP_COST_REQUESTS)


COLLAPSED_HIT_RATE_DROP = 0.25
"""As a rule of thumb, the hit rate has collapsed once it is 25 points below the last hour's."""
COLLAPSED_MISS_FACTOR = 2
"""Prefill's work follows the misses, so those must have doubled too."""


def has_collapsed(hit_rate: float, usual: float) -> bool:
    has_dropped = usual - hit_rate >= COLLAPSED_HIT_RATE_DROP
    misses_have_grown = 1 - hit_rate >= COLLAPSED_MISS_FACTOR * (1 - usual)
    return has_dropped and misses_have_grown


def collapsed_hit_rate(evidence: Evidence) -> Diagnosis | None:
    current = evidence.figures.hit_rate
    usual = evidence.usual_hit_rate
    if current is None or usual is None or not has_collapsed(current, usual):
        return None
    return describe_collapse(evidence, current, usual, "over the last hour")


def describe_collapse(evidence: Evidence, current: float, usual: float, when_usual: str) -> Diagnosis:
    if evidence.shape.has_store:
        consequence = "prefill recomputes KV that it used to load"
        suspects = "a flushed or full store"
    else:
        consequence = "the engines recompute KV that they used to hold"
        suspects = "a flushed cache, restarted engines, a router that has lost its affinity"
    return Diagnosis(
        cause="hit_rate",
        summary=f"The prefix cache's hit rate has collapsed, so {consequence}.",
        evidence=[f"{current:.0%} of prompt tokens are cached now, against {usual:.0%} {when_usual}"],
        next_step=f"Look for {suspects}, new weights, or a change to how prompts begin.",
        since=evidence.recent_load.hit_rate_low_since(lambda hit_rate: has_collapsed(hit_rate, usual)),
    )
