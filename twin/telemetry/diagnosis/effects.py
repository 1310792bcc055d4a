"""These tests tell what may be the effect of an event from what must have a cause of its own."""

from twin.telemetry.diagnosis.evidence import (
    CAPACITY_CAUSES,
    PREFILL_PASS_S,
    Diagnosis,
    Evidence,
    long_queue_depth,
)
from twin.telemetry.diagnosis.memory import DiagnosisMemory
from twin.telemetry.diagnosis.read_limits import NICS_HAVE_ROOM_USE

MISSES_FOLLOW_WITHIN_S = 20
"""New conversations, and those of a lost node, miss the cache. A later collapse has a cause of its own."""
MIN_SHARE_OF_SOUND_NODES = 0.25
"""Single nodes wait for reads by chance, so at least this share of the nodes that read must wait."""


def is_an_effect_of_load(limit: Diagnosis, evidence: Evidence) -> bool:
    if limit.cause == "unknown":
        return evidence.figures.backlog >= long_queue_depth(evidence.figures)
    if limit.cause == "slow_rank":  # A rank with more prompts than its peers takes longer over its steps.
        return not any(node.slow_gpu for node in evidence.nodes)
    return limit.cause in CAPACITY_CAUSES or limit.cause == "uneven_load"


def misses_began_with(event_at: float, memory: DiagnosisMemory) -> bool:
    since = memory.collapsed_since
    return since is not None and abs(since - event_at) <= MISSES_FOLLOW_WITHIN_S


def sound_nodes_wait_for_the_store(faulty: list[str], evidence: Evidence) -> bool:
    """A fault holds up the reads of its own nodes. Only the store holds up those of nodes with room too."""
    sound = [node for node in evidence.nodes if node.name not in faulty and node.read_bytes_per_s]
    waiting = [
        node
        for node in sound
        if (node.read_backlog_s or 0) > PREFILL_PASS_S and (node.storage_nic_use or 0) <= NICS_HAVE_ROOM_USE
    ]
    return bool(waiting) and len(waiting) >= MIN_SHARE_OF_SOUND_NODES * len(sound)
