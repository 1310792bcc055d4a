"""The rules in this module find that reading KV from the store is the limit."""

from twin.specs.roles import Role
from twin.telemetry.diagnosis.evidence import (
    PREFILL_PASS_S,
    Diagnosis,
    Evidence,
    owner,
    pool_name,
    requests_wait,
)
from twin.telemetry.figures import Figures
from twin.units import seconds

BACKED_UP_READS = 4
"""As a rule of thumb, reads are backed up once this many requests wait for KV on each node of a pool."""


def reading_roles(evidence: Evidence) -> tuple[Role, ...]:
    """Return the pools whose requests wait for reads from the store. With no store there are none."""
    return evidence.shape.prefilling_roles if evidence.shape.has_store else ()


def _waiting_for_reads(figures: Figures, role: Role) -> float:
    """Return how many requests wait for KV at a pool's engines and, for prefill, at the gateway."""
    at_the_gateway = figures.queued_for("reads") if role == "prefill" else 0
    return (figures.loading.of(role) or 0) + at_the_gateway


def _reads_are_backed_up(figures: Figures, role: Role) -> bool:
    return _waiting_for_reads(figures, role) >= BACKED_UP_READS * (figures.nodes_reporting.of(role) or 0)


PEAK_NIC_USE = 0.85
"""Storage clients top out near this share of a NIC's line rate, so it is a limit even with no queue."""
SATURATED_NIC_USE = 0.75
"""A little under that peak, the NICs are the limit unless the engines show that few requests wait for KV."""
SPARE_NIC_USE = 0.5
"""As a rule of thumb, decode's storage NICs can take on prefill's reads while they are under half busy."""


def has_a_spare_path(figures: Figures) -> bool:
    """Say whether prefill's storage NICs are saturated while decode's could take on some of their reads."""
    use = figures.storage_nic_use
    return (use.prefill or 0) >= SATURATED_NIC_USE and (use.decode or 0) < SPARE_NIC_USE


def storage_nics(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    if not evidence.shape.has_store:
        return None
    use_by_role = {
        role: use for role, use in figures.storage_nic_use.known().items() if role in evidence.shape.roles
    }
    saturated = [role for role, use in use_by_role.items() if use >= SATURATED_NIC_USE]
    if not saturated:
        return None
    few_requests_wait = all(
        figures.loading.of(role) is not None and not _reads_are_backed_up(figures, role)
        for role in reading_roles(evidence)
    )
    if few_requests_wait and max(use_by_role.values()) < PEAK_NIC_USE:
        return None
    if saturated == ["prefill"] and has_a_spare_path(figures):
        next_step = (
            "Let decode nodes read too, with the dualpath policy. "
            "Real engines need the gateway and the DualPath connector for that."
        )
    else:
        next_step = "Add storage NICs or nodes."
    return Diagnosis(
        cause="storage_nics",
        summary=f"The storage NICs on {' and '.join(map(pool_name, saturated))} are saturated.",
        evidence=[
            f"{owner(role)} storage NICs receive at {use:.0%} of their line rate"
            for role, use in use_by_role.items()
        ],
        next_step=next_step,
    )


NICS_HAVE_ROOM_USE = 0.6
"""Up to this share of line rate, well under saturation, the NICs cannot be why reads queue."""
MIN_SHARE_WAITING_FOR_READS = 0.5
"""The store is blamed only if reads account for most of the requests that wait at a pool."""


def store(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    role = next((role for role in reading_roles(evidence) if _waits_for_the_store(figures, role)), None)
    if role is None:
        return None
    facts = [
        f"{requests_wait(_waiting_for_reads(figures, role))} for KV",
        f"{owner(role)} storage NICs are {figures.storage_nic_use.of(role):.0%} busy",
    ]
    if figures.storage_read_s:
        facts.append(f"a read takes {seconds(figures.storage_read_s.mean)}")
    next_step = "Check the storage servers and their network."
    if role == "prefill":
        next_step += " A second path will not help."
    return Diagnosis(
        cause="store",
        summary="The store itself is the limit: reads queue although the storage NICs have room.",
        evidence=facts,
        next_step=next_step,
    )


def _waits_for_the_store(figures: Figures, role: Role) -> bool:
    nic_use = figures.storage_nic_use.of(role)
    if nic_use is None or nic_use > NICS_HAVE_ROOM_USE:
        return False
    if not figures.nodes_reporting.of(role) or not _reads_are_backed_up(figures, role):
        return False
    return _waiting_for_reads(figures, role) >= MIN_SHARE_WAITING_FOR_READS * (figures.waiting.of(role) or 0)


def read_backlog(evidence: Evidence) -> Diagnosis | None:
    """Find from the connectors' queues that reads are the limit, where no storage NIC is reported."""
    figures = evidence.figures
    backed_up = [
        role
        for role in reading_roles(evidence)
        if figures.storage_nic_use.of(role) is None
        and (figures.read_backlog_s.of(role) or 0) > PREFILL_PASS_S
    ]
    if not backed_up:
        return None
    next_step = (
        "Report the storage NICs, each with its speed, to learn whether they or the store are too slow."
    )
    if "prefill" in backed_up and not figures.read_bytes_per_s.decode:
        next_step = f"If the store has room, let decode nodes read too, with the dualpath policy. {next_step}"
    return Diagnosis(
        cause="read_backlog",
        summary="Storage reads are the limit.",
        evidence=[
            f"{owner(role)} read backlog is {seconds(backlog_s)}"
            for role, backlog_s in figures.read_backlog_s.known().items()
        ],
        next_step=next_step,
    )
