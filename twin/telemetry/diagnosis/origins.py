"""These rules put a limit down to the event from which it follows: a standing fault, or a jump in load."""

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
)
from twin.telemetry.diagnosis.memory import STEADY_S, DiagnosisMemory, LoadJump
from twin.units import uncapitalised

_EFFECTS_OF_ANY_FAULT: tuple[Cause, ...] = ("failing_engines", "none", "unknown")
_EFFECTS_OF_A_LOSS: tuple[Cause, ...] = ("dead_engines", "failing_transfers")
_MEASURED_LIMITS: tuple[Cause, ...] = ("storage_nics", "store", "read_backlog", "gateway_queue")
"""These limits show where requests wait. The engines' own limits do not show why there is so much to do."""


def follows_from(fault: Diagnosis, limit: Diagnosis, evidence: Evidence, memory: DiagnosisMemory) -> bool:
    """Say whether a standing fault explains the limit, which otherwise has a cause of its own."""
    since = fault.since or memory.standing_since.get(fault.cause, evidence.now)
    if limit.cause in _EFFECTS_OF_ANY_FAULT:
        return True
    if limit.cause in _EFFECTS_OF_A_LOSS:
        return fault.cause != "degraded_link"
    if limit.cause == "hit_rate":
        return misses_began_with(since, memory)
    if limit.cause == "store" and sound_nodes_wait_for_the_store(fault.subjects, evidence):
        return False
    jump = memory.pressing_jump
    has_jumped_since = jump is not None and jump.surge.since > since
    return is_an_effect_of_load(limit, evidence) and not has_jumped_since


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
    brought_misses = limit.cause == "hit_rate" and misses_began_with(jump.surge.since, memory)
    if not (brought_misses or is_an_effect_of_load(limit, evidence)):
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
