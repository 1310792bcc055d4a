"""When no rule applies, the cluster has room only if enough is reported to show that."""

from twin.telemetry.diagnosis.evidence import (
    BACKED_UP_QUEUE_DEPTH,
    PREFILL_PASS_S,
    Diagnosis,
    Evidence,
    arrivals_in_a_pass,
    list_names,
    long_queue_depth,
    owner,
    requests_wait,
)
from twin.telemetry.diagnosis.read_limits import reading_roles
from twin.units import seconds

NO_AGENT = "No agent is reporting."
MAX_STALE_NAMED = 3
"""The evidence names at most this many stale nodes, and as many stale instances."""


def none_or_unknown(evidence: Evidence) -> Diagnosis:
    if evidence.silent_agents:
        return _silent(evidence)
    figures = evidence.figures
    gaps = _gaps_in_telemetry(evidence)
    if gaps:
        return _unknown(evidence, gaps)
    waiting = figures.waiting_at_engines
    engines = sum(figures.engines_reporting.known().values())
    if waiting >= BACKED_UP_QUEUE_DEPTH * engines + arrivals_in_a_pass(figures):
        return _unknown(evidence, [f"{requests_wait(waiting)}, yet nothing that is reported is saturated"])
    return _no_limit(evidence)


def _silent(evidence: Evidence) -> Diagnosis:
    return Diagnosis(
        cause="unknown",
        summary=NO_AGENT,
        evidence=[f"nothing arrives from {list_names(evidence.silent_agents)}"],
        next_step="Check the agents' logs, and their way to the control plane.",
        subjects=list(evidence.silent_agents[:MAX_STALE_NAMED]),
    )


def _gaps_in_telemetry(evidence: Evidence) -> list[str]:
    figures = evidence.figures
    stale_nodes = [node.name for node in evidence.nodes if node.stale]
    stale_instances = [instance.name for instance in evidence.instances if instance.state == "stale"]
    gaps = [f"{name} is stale" for name in stale_nodes[:MAX_STALE_NAMED] + stale_instances[:MAX_STALE_NAMED]]
    silent_roles = [role for role in evidence.shape.roles if figures.waiting.of(role) is None]
    gaps += [f"no {role} engine reports its queue" for role in silent_roles]
    for role in reading_roles(evidence):
        backlog_s = figures.read_backlog_s.of(role)
        reads_keep_up = backlog_s is not None and backlog_s <= PREFILL_PASS_S
        if figures.storage_nic_use.of(role) is None and not reads_keep_up:
            gaps.append(f"no {role} node reports a storage NIC with its speed")
    return gaps


def _no_limit(evidence: Evidence) -> Diagnosis:
    figures = evidence.figures
    waiting = figures.backlog
    facts = [requests_wait(waiting)]
    for role in reading_roles(evidence):
        nic_use = figures.storage_nic_use.of(role)
        if nic_use is None:
            facts.append(f"{owner(role)} read backlog is {seconds(figures.read_backlog_s.of(role))}")
        else:
            facts.append(f"{owner(role)} storage NICs are {nic_use:.0%} busy")
    if figures.kv_usage.colocated is not None:
        facts.append(f"{figures.kv_usage.colocated:.0%} of the colocated pool's KV space is in use")
    is_idle = figures.requests_per_s == 0 and not waiting and not any(figures.running.known().values())
    summary = (
        "Nothing limits the cluster, which is idle."
        if is_idle
        else "Nothing limits the cluster at this load."
    )
    return Diagnosis(cause="none", summary=summary, evidence=facts, next_step="")


def _unknown(evidence: Evidence, facts: list[str]) -> Diagnosis:
    figures = evidence.figures
    summary = "Cannot tell what limits the cluster."
    if figures.queued and figures.queued >= long_queue_depth(figures):
        queue = f"{requests_wait(figures.queued)} at the {figures.queue_holder}"
        summary = f"Cannot tell what limits the cluster, but {queue}."
    parts = "engines, GPUs and storage NICs" if evidence.shape.has_store else "engines and GPUs"
    owners = "every pool, each with its role" if evidence.shape.is_disaggregated else "every node"
    return Diagnosis(
        cause="unknown", summary=summary, evidence=facts, next_step=f"Report the {parts} of {owners}."
    )
