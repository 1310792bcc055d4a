"""This step puts a limit down to the event from which it follows: a loss, a jump in load, or a past fault."""

from math import sqrt

from twin.telemetry.diagnosis.evidence import (
    CAPACITY_CAUSES,
    PREFILL_PASS_S,
    Cause,
    Diagnosis,
    Evidence,
    list_names,
    long_queue_depth,
    requests_wait,
)
from twin.telemetry.diagnosis.memory import STEADY_S, Aftermath, DiagnosisMemory, LoadJump
from twin.telemetry.diagnosis.read_limits import NICS_HAVE_ROOM_USE, has_a_spare_path
from twin.units import uncapitalised

MISSES_FOLLOW_WITHIN_S = 20
"""New conversations, and those of a lost node, miss the cache. A later collapse has a cause of its own."""

LONG_BACKLOG_S = 1
DRAINED_SHARE = 0.25
DRAINED_DEVIATIONS = 4
"""A backlog of that many seconds of traffic is draining once it is that share, and this many standard
deviations, under its mean over the window."""
WAIT = "Add no capacity while the backlog shrinks."
MIN_SHARE_OF_SOUND_NODES = 0.25
"""Single nodes wait for reads by chance, so at least this share of the nodes that read must wait."""

_EFFECTS_OF_ANY_FAULT: tuple[Cause, ...] = ("failing_engines", "none", "unknown")
_EFFECTS_OF_A_LOSS: tuple[Cause, ...] = ("dead_engines", "failing_transfers")
_MEASURED_LIMITS: tuple[Cause, ...] = ("storage_nics", "store", "read_backlog", "gateway_queue")
"""These limits show where requests wait. The engines' own limits do not show why there is so much to do."""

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


def follows_from(fault: Diagnosis, limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> bool:
    """Say whether a standing fault explains the limit, which otherwise has a cause of its own."""
    since = fault.since or memory.standing_since.get(fault.cause, evidence.now)
    if limit.cause in _EFFECTS_OF_ANY_FAULT:
        return True
    if limit.cause in _EFFECTS_OF_A_LOSS:
        return fault.cause != "degraded_link"
    if limit.cause == "hit_rate":
        return _misses_began_with(since, memory)
    if limit.cause == "store" and _sound_nodes_wait_for_the_store(fault, evidence):
        return False
    jump = memory.pressing_jump
    has_jumped_since = jump is not None and jump.surge.since > since
    return _is_an_effect_of_load(limit, evidence) and not has_jumped_since


def _sound_nodes_wait_for_the_store(fault: Diagnosis, evidence: Evidence) -> bool:
    """A fault holds up the reads of its own nodes. Only the store holds up those of nodes with room too."""
    sound = [node for node in evidence.nodes if node.name not in fault.subjects and node.read_bytes_per_s]
    waiting = [
        node
        for node in sound
        if (node.read_backlog_s or 0) > PREFILL_PASS_S and (node.storage_nic_use or 0) <= NICS_HAVE_ROOM_USE
    ]
    return bool(waiting) and len(waiting) >= MIN_SHARE_OF_SOUND_NODES * len(sound)


def with_consequence(event: Diagnosis, limit: Diagnosis) -> Diagnosis:
    """Return the event's diagnosis with the limit that follows from it, if there is one to tell of."""
    # A degraded link skews its pool's utilisation, by which the limits of reading are judged.
    if limit.cause in _EFFECTS_OF_ANY_FAULT or event.cause == "degraded_link":
        return event
    changes = {
        "summary": f"{event.summary} {limit.summary}",
        "evidence": event.evidence + limit.evidence,
        "limit": limit.cause,
    }
    return event.model_copy(update=changes)


def load_jump(limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> Diagnosis | None:
    jump = memory.pressing_jump
    if jump is None:
        return None
    brought_misses = limit.cause == "hit_rate" and _misses_began_with(jump.surge.since, memory)
    if not (brought_misses or _is_an_effect_of_load(limit, evidence)):
        return None
    if brought_misses:
        limit = limit.model_copy(update={"summary": "The new conversations have nothing in the cache yet."})
    next_step = "Find out who sends the new traffic."
    if limit.cause in CAPACITY_CAUSES:
        next_step += f" If it is to stay, {uncapitalised(limit.next_step)}"
    event = Diagnosis(
        cause="load_jump",
        summary="The load has jumped.",
        evidence=_describe_jump(jump),
        next_step=next_step,
        since=jump.surge.since,
    )
    return with_consequence(event, limit)


def absorbed_jump(limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> Diagnosis | None:
    if memory.jump is None or limit.cause != "none":
        return None
    changes = {
        "summary": "The load has jumped, but nothing limits the cluster.",
        "evidence": _describe_jump(memory.jump) + limit.evidence,
    }
    return limit.model_copy(update=changes)


def _describe_jump(jump: LoadJump) -> list[str]:
    surge = jump.surge
    return [
        f"{surge.arrivals_per_s:,.0f} requests a second arrived for {surge.window_s} s, "
        f"against {surge.earlier_arrivals_per_s:.3g} before",
        f"requests in progress rose from {surge.earlier_in_progress:,.0f} to {jump.most_in_progress:,.0f}",
    ]


def recovering(limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> Diagnosis | None:
    aftermath = memory.aftermath
    if (
        aftermath is None
        or limit.cause in (aftermath.cause, "store")
        or not _is_an_effect_of_load(limit, evidence)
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


def _describe_past_fault(aftermath: Aftermath) -> str:
    return _PAST_FAULTS[aftermath.cause].format(subjects=list_names(aftermath.subjects))


def leaves_a_backlog(diagnosis: Diagnosis) -> bool:
    return diagnosis.cause in _PAST_FAULTS


def too_early_to_tell(limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> Diagnosis | None:
    """Hold back advice on a new queue. The hit rate is known only once the queued prompts are computed."""
    if limit.cause not in CAPACITY_CAUSES or limit.cause == memory.usual_limit:
        return None
    load = evidence.recent_load
    was_calm = memory.usual_limit == "none" and evidence.now - memory.unlimited_at < STEADY_S
    if load.has_just_lost_engines():
        summary = "Some engines have just fallen silent, and it is too early to tell why."
    elif limit.cause not in _MEASURED_LIMITS and (was_calm or load.has_just_slowed()):
        summary = "The engines have just fallen behind, and it is too early to tell why."
    else:
        return None
    return Diagnosis(cause="unknown", summary=summary, evidence=limit.evidence, next_step="")


def _is_an_effect_of_load(limit: Diagnosis, evidence: Evidence) -> bool:
    if limit.cause == "unknown":
        return evidence.figures.backlog >= long_queue_depth(evidence.figures)
    if limit.cause == "slow_rank":  # A rank with more prompts than its peers takes longer over its steps.
        return not any(node.slow_gpu for node in evidence.nodes)
    return limit.cause in CAPACITY_CAUSES or limit.cause == "uneven_load"


def _misses_began_with(event_at: float, memory: DiagnosisMemory) -> bool:
    since = memory.collapsed_since
    return since is not None and abs(since - event_at) <= MISSES_FOLLOW_WITHIN_S
