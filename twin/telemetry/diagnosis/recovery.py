"""These rules find that a cluster is getting over an event, and so needs time and not capacity."""

from math import sqrt

from twin.telemetry.diagnosis.effects import (
    is_an_effect_of_load,
    misses_began_with,
    sound_nodes_wait_for_the_store,
)
from twin.telemetry.diagnosis.evidence import (
    CAPACITY_CAUSES,
    Cause,
    Diagnosis,
    Evidence,
    list_names,
    long_queue_depth,
    requests_wait,
)
from twin.telemetry.diagnosis.faults import describe_collapse
from twin.telemetry.diagnosis.memory import Aftermath, DiagnosisMemory
from twin.telemetry.diagnosis.read_limits import has_a_spare_path

REFILL_S = 120
"""A hit rate that is still low this long after a sudden fall shows a cache that is too small."""
GROWN_FACTOR = 1.25
"""A backlog is growing if it is this many times its mean over the window."""
LONG_BACKLOG_S = 1
DRAINED_SHARE = 0.25
DRAINED_DEVIATIONS = 4
"""A backlog of that many seconds of traffic is draining once it is that share, and this many standard
deviations, under its mean over the window."""
WAIT = "Add no capacity while the backlog shrinks."
_PAST_FAULTS: dict[Cause, str] = {
    "node_lost": "the loss of {subjects}",
    "dead_engines": "its engines' outage",
    "failing_engines": "its engines' failures",
    "failing_transfers": "the failed KV transfers",
    "failing_store": "the store's failures",
    "degraded_link": "the degraded link on {subjects}",
    "slow_rank": "the slow rank",
    "hit_rate": "the collapse of its hit rate",
    "store": "the slow store",
}


def leaves_a_backlog(diagnosis: Diagnosis) -> bool:
    return diagnosis.cause in _PAST_FAULTS


def flushed(limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> Diagnosis | None:
    """A cache that was emptied turns over as fast as one that is too small, until it has filled again."""
    hit_rate = evidence.figures.hit_rate
    if limit.cause != "prefix_cache" or hit_rate is None or _misses_are_of_a_past_loss(memory):
        return None
    if memory.collapsed_from is None or evidence.now - (memory.collapsed_since or 0) > REFILL_S:
        return None
    return describe_collapse(evidence, hit_rate, memory.collapsed_from, "just before")


def recovering(limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> Diagnosis | None:
    aftermath = memory.aftermath
    if (
        aftermath is None
        or limit.cause == aftermath.cause
        or not _is_an_after_effect(limit, evidence, memory)
    ):
        return None
    if limit.cause == memory.usual_limit:  # The cluster had this limit before the fault, and still has.
        return None
    if limit.cause == "storage_nics" and has_a_spare_path(evidence.figures):  # Then waiting is no cure.
        return None
    return Diagnosis(
        cause="recovering",
        summary=f"The cluster is recovering from {_describe_past_fault(aftermath)}.",
        evidence=limit.evidence,
        next_step=WAIT,
        subjects=aftermath.subjects,
    )


def _is_an_after_effect(limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> bool:
    """A past fault leaves cold caches and uneven read queues, which must not pass for a new one."""
    latest = evidence.last_second or evidence.figures
    is_growing = latest.backlog > GROWN_FACTOR * max(evidence.figures.backlog, long_queue_depth(latest))
    if limit.cause == "hit_rate":
        is_new = memory.collapsed_from is not None or is_growing
        return not is_new or _misses_are_of_a_past_loss(memory)
    if limit.cause == "store":
        return not (is_growing or sound_nodes_wait_for_the_store([], evidence))
    return is_an_effect_of_load(limit, evidence)


def _misses_are_of_a_past_loss(memory: DiagnosisMemory) -> bool:
    aftermath = memory.aftermath
    if aftermath is None or aftermath.cause not in ("node_lost", "dead_engines", "failing_engines"):
        return False
    return misses_began_with(aftermath.fault_since, memory)


def _describe_past_fault(aftermath: Aftermath) -> str:
    return _PAST_FAULTS[aftermath.cause].format(subjects=list_names(aftermath.subjects))


def draining(limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> Diagnosis | None:
    """Find that a long backlog is going fast, as after a cure. Whatever serves it is saturated meanwhile."""
    if limit.cause not in CAPACITY_CAUSES or evidence.last_second is None:
        return None
    backlog = evidence.figures.backlog
    left = evidence.last_second.backlog
    is_long = backlog >= LONG_BACKLOG_S * (evidence.figures.requests_per_s or 0)
    if not is_long or backlog - left <= max(DRAINED_SHARE * backlog, DRAINED_DEVIATIONS * sqrt(backlog)):
        return None
    return Diagnosis(
        cause="recovering",
        summary="The cluster is working off a backlog.",
        evidence=[
            f"{requests_wait(left)}, against {backlog:.0f} on average over the last seconds",
            *limit.evidence,
        ],
        next_step=WAIT,
    )
