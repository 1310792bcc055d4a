"""The diagnosis names what limits a live cluster, from nothing but what a real fleet exposes.

A rule is a function from `Evidence` to a `Diagnosis`, or to None if it does not apply. To add one, add its
cause to `Cause`, write it in the module for its kind, and give it a place in `RULES`. The limit that
the first rule finds is then put down to a standing fault or to another event, if one explains it.
A threshold stands above the rule that uses it. Those called rules of thumb are not measured on a real fleet.
"""

from collections.abc import Callable, Iterable

from twin.telemetry.diagnosis import (
    cache_limits,
    classes,
    colocated_limits,
    engine_limits,
    faults,
    losses,
    no_limit,
    origins,
    read_limits,
    recovery,
)
from twin.telemetry.diagnosis.evidence import EVENT_CAUSES, Cause, Diagnosis, Evidence
from twin.telemetry.diagnosis.memory import DiagnosisMemory

__all__ = [
    "EVENT_CAUSES",
    "Cause",
    "Diagnosis",
    "DiagnosisMemory",
    "Evidence",
    "diagnose",
    "find_limit",
    "find_problems",
    "remember",
]

Rule = Callable[[Evidence], Diagnosis | None]

RULES: tuple[Rule, ...] = (
    # Faults come first, because a fault also shows as a limit.
    faults.dead_engines,
    faults.failing_transfers,
    faults.failing_store,
    faults.degraded_link,
    faults.slow_rank,
    # Whatever limits the crowded pools, the others could take some of their requests.
    colocated_limits.uneven_pools,
    # A cache that is too small also shows as a collapsed hit rate, and as too many prompts to compute.
    cache_limits.prefix_cache,
    faults.collapsed_hit_rate,
    read_limits.storage_nics,
    engine_limits.decode_hbm,
    engine_limits.prefill_compute,
    # More instances would not help a pool whose load is uneven.
    colocated_limits.uneven_load,
    colocated_limits.colocated_hbm,
    colocated_limits.token_budget,
    # Reads also queue when the engines that they feed are backed up, so these follow the engines' limits.
    read_limits.store,
    read_limits.read_backlog,
    engine_limits.gateway_queue,
    colocated_limits.slow_decoding,
    # A few failed requests in a large fleet must not hide a limit.
    faults.failing_engines,
)
STANDING_RULES: tuple[Rule, ...] = (losses.node_lost, losses.instances_lost, faults.degraded_link)
"""These faults may stand for hours, so they must not hide whatever else happens meanwhile."""
ORIGIN_RULES = (
    origins.load_jump,
    origins.absorbed_jump,
    recovery.flushed,
    recovery.recovering,
    recovery.draining,
    origins.too_early_to_tell,
)


def diagnose(evidence: Evidence, memory: DiagnosisMemory | None = None) -> Diagnosis:
    """Return what limits the cluster, or the event that has caused that limit."""
    return find_problems(evidence, memory or DiagnosisMemory())[0]


def find_problems(evidence: Evidence, memory: DiagnosisMemory) -> list[Diagnosis]:
    """Return the diagnosis, followed by any standing fault that is not its cause."""
    return _problems(_limit_apart_from_standing(evidence), _standing(evidence), evidence, memory)


def remember(evidence: Evidence, memory: DiagnosisMemory) -> list[Diagnosis]:
    """Bring the memory up to date, and return what `find_problems` now would. Call this once a second."""
    limit = _limit_apart_from_standing(evidence)
    standing = _standing(evidence)
    memory.note_limit(limit, standing, evidence)
    first, *_ = _explain(limit, standing, evidence, memory)
    memory.note_fault(first if recovery.leaves_a_backlog(first) else None, evidence)
    return _problems(limit, standing, evidence, memory)


def find_limit(evidence: Evidence, rules: Iterable[Rule] = RULES) -> Diagnosis:
    """Return the diagnosis of the first rule that applies."""
    for rule in rules:
        if diagnosis := rule(evidence):
            return diagnosis
    return no_limit.none_or_unknown(evidence)


def _limit_apart_from_standing(evidence: Evidence) -> Diagnosis:
    return find_limit(evidence, [rule for rule in RULES if rule not in STANDING_RULES])


def _standing(evidence: Evidence) -> list[Diagnosis]:
    return [fault for rule in STANDING_RULES if (fault := rule(evidence))]


def _problems(
    limit: Diagnosis, standing: list[Diagnosis], evidence: Evidence, memory: DiagnosisMemory
) -> list[Diagnosis]:
    first, *others = _explain(limit, standing, evidence, memory)
    return [classes.for_classes(first, evidence.figures), *others]


def _explain(
    limit: Diagnosis, standing: list[Diagnosis], evidence: Evidence, memory: DiagnosisMemory
) -> list[Diagnosis]:
    if standing and origins.follows_from(standing[0], limit, evidence, memory):
        return [origins.with_consequence(standing[0], limit), *standing[1:]]
    for rule in ORIGIN_RULES:
        if origin := rule(limit, evidence, memory):
            return [origin, *standing]
    return [limit, *standing]
