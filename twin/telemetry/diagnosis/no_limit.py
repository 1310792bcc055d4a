"""When no rule applies, the cluster has room only if enough is reported to show that."""

from twin.telemetry.diagnosis.evidence import (
    BACKED_UP_QUEUE_DEPTH,
    PREFILL_PASS_S,
    Diagnosis,
    Evidence,
    long_queue_depth,
    requests_wait,
)
from twin.telemetry.figures import Figures
from twin.units import seconds

MAX_STALE_NAMED = 3
"""The evidence names at most this many stale nodes, and as many stale instances."""


def none_or_unknown(evidence: Evidence) -> Diagnosis:
    figures = evidence.figures
    gaps = _gaps_in_telemetry(evidence)
    if gaps:
        return _unknown(figures, gaps)
    waiting = figures.waiting_at_engines
    engines = sum(figures.engines_reporting.known().values())
    if waiting >= BACKED_UP_QUEUE_DEPTH * engines:
        return _unknown(figures, [f"{requests_wait(waiting)}, yet nothing that is reported is saturated"])
    return _no_limit(figures)


def _gaps_in_telemetry(evidence: Evidence) -> list[str]:
    figures = evidence.figures
    stale_nodes = [node.name for node in evidence.nodes if node.stale]
    stale_instances = [instance.name for instance in evidence.instances if instance.state == "stale"]
    gaps = [f"{name} is stale" for name in stale_nodes[:MAX_STALE_NAMED] + stale_instances[:MAX_STALE_NAMED]]
    gaps += [
        f"no {role} engine reports its queue" for role, waiting in figures.waiting.items() if waiting is None
    ]
    backlog_s = figures.read_backlog_s.prefill
    reads_keep_up = backlog_s is not None and backlog_s <= PREFILL_PASS_S
    if figures.storage_nic_use.prefill is None and not reads_keep_up:
        gaps.append("no prefill node reports a storage NIC with its speed")
    return gaps


def _no_limit(figures: Figures) -> Diagnosis:
    facts = [requests_wait(figures.waiting_at_engines + (figures.queued or 0))]
    if figures.storage_nic_use.prefill is None:
        facts.append(f"prefill's read backlog is {seconds(figures.read_backlog_s.prefill)}")
    else:
        facts.append(f"prefill's storage NICs are {figures.storage_nic_use.prefill:.0%} busy")
    return Diagnosis(
        cause="none", summary="Nothing limits the cluster at this load.", evidence=facts, next_step=""
    )


def _unknown(figures: Figures, facts: list[str]) -> Diagnosis:
    summary = "Cannot tell what limits the cluster."
    if figures.queued and figures.queued >= long_queue_depth(figures):
        summary = f"Cannot tell what limits the cluster, but {requests_wait(figures.queued)} at the gateway."
    return Diagnosis(
        cause="unknown",
        summary=summary,
        evidence=facts,
        next_step="Report the engines, GPUs and storage NICs of every pool, each with its role.",
    )
