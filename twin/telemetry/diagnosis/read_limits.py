"""The rules in this module find that reading KV from the store is the limit."""

from twin.telemetry.diagnosis.evidence import PREFILL_PASS_S, Diagnosis, Evidence, requests_wait
from twin.telemetry.figures import Figures
from twin.units import seconds

BACKED_UP_READS = 4
"""As a rule of thumb, reads are backed up once this many requests wait for KV on each prefill node."""


def _waiting_for_reads(figures: Figures) -> float:
    """Return how many requests wait for KV, at the prefill engines and at the gateway."""
    return (figures.loading.prefill or 0) + figures.queued_for("reads")


def _reads_are_backed_up(figures: Figures) -> bool:
    return _waiting_for_reads(figures) >= BACKED_UP_READS * (figures.nodes_reporting.prefill or 0)


PEAK_NIC_USE = 0.85
"""Storage clients top out near this share of a NIC's line rate, so it is a limit even with no queue."""
SATURATED_NIC_USE = 0.75
"""A little under that peak, the NICs are the limit unless the engines show that few requests wait for KV."""
SPARE_NIC_USE = 0.5
"""As a rule of thumb, decode's storage NICs can take on prefill's reads while they are under half busy."""


def storage_nics(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    use_by_role = figures.storage_nic_use.known()
    saturated = [role for role, use in use_by_role.items() if use >= SATURATED_NIC_USE]
    if not saturated:
        return None
    few_requests_wait = figures.loading.prefill is not None and not _reads_are_backed_up(figures)
    if few_requests_wait and max(use_by_role.values()) < PEAK_NIC_USE:
        return None
    if saturated == ["prefill"] and use_by_role.get("decode", 0) < SPARE_NIC_USE:
        next_step = (
            "Let decode nodes read too, with the dualpath policy. "
            "Real engines need the gateway and the DualPath connector for that."
        )
    else:
        next_step = "Add storage NICs or nodes."
    return Diagnosis(
        cause="storage_nics",
        summary=f"The storage NICs on {' and '.join(saturated)} are saturated.",
        evidence=[
            f"{role}'s storage NICs receive at {use:.0%} of their line rate"
            for role, use in use_by_role.items()
        ],
        next_step=next_step,
    )


NICS_HAVE_ROOM_USE = 0.6
"""Up to this share of line rate, well under saturation, the NICs cannot be why reads queue."""
MIN_SHARE_WAITING_FOR_READS = 0.5
"""The store is blamed only if reads account for most of the requests that wait for prefill."""


def store(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    nic_use = figures.storage_nic_use.prefill
    if nic_use is None or nic_use > NICS_HAVE_ROOM_USE:
        return None
    if not figures.nodes_reporting.prefill or not _reads_are_backed_up(figures):
        return None
    waiting_for_reads = _waiting_for_reads(figures)
    if waiting_for_reads < MIN_SHARE_WAITING_FOR_READS * (figures.waiting.prefill or 0):
        return None
    facts = [f"{requests_wait(waiting_for_reads)} for KV", f"prefill's storage NICs are {nic_use:.0%} busy"]
    if figures.storage_read_s:
        facts.append(f"a read takes {seconds(figures.storage_read_s.mean)}")
    return Diagnosis(
        cause="store",
        summary="The store itself is the limit: reads queue although the storage NICs have room.",
        evidence=facts,
        next_step="Check the storage servers and their network. A second path will not help.",
    )


def read_backlog(evidence: Evidence) -> Diagnosis | None:
    """Find from the connectors' queues that reads are the limit, where no storage NIC is reported."""
    figures = evidence.figures
    if figures.storage_nic_use.prefill is not None or (figures.read_backlog_s.prefill or 0) <= PREFILL_PASS_S:
        return None
    next_step = (
        "Report the storage NICs, each with its speed, to learn whether they or the store are too slow."
    )
    if not figures.read_bytes_per_s.decode:
        next_step = f"If the store has room, let decode nodes read too, with the dualpath policy. {next_step}"
    return Diagnosis(
        cause="read_backlog",
        summary="Storage reads are the limit.",
        evidence=[
            f"{role}'s read backlog is {seconds(backlog_s)}"
            for role, backlog_s in figures.read_backlog_s.known().items()
        ],
        next_step=next_step,
    )
