"""These rules name the nodes and instances that are lost. Whatever limits the rest is their consequence."""

from twin.telemetry.diagnosis.evidence import (
    MAX_EVIDENCE_LINES,
    Diagnosis,
    Evidence,
    list_names,
)
from twin.telemetry.losses import LostNode


def node_lost(evidence: Evidence) -> Diagnosis | None:
    nodes = evidence.losses.nodes
    if not nodes:
        return None
    names = [node.name for node in nodes]
    if len(nodes) == 1:
        summary = f"The node {names[0]} is lost."
        next_step = "Bring it back, or replace it. If it is gone for good, forget it on the Topology tab."
    else:
        summary = f"The nodes {list_names(names)} are lost."
        next_step = (
            "Look for what they share, such as a rack or a switch. "
            "If they are gone for good, forget them on the Topology tab."
        )
    return Diagnosis(
        cause="node_lost",
        summary=summary,
        evidence=[f"{node.name} {describe_loss(node)}" for node in nodes[:MAX_EVIDENCE_LINES]],
        next_step=next_step,
        subjects=names,
        since=max(node.since for node in nodes),
    )


def describe_loss(node: LostNode) -> str:
    """Return words that complete a sentence which starts with the node's name."""
    if not node.instances:
        return "has stopped reporting"
    noun = "instance" if len(node.instances) == 1 else "instances"
    return f"has stopped reporting, and has taken the {noun} {list_names(node.instances)} with it"


def instances_lost(evidence: Evidence) -> Diagnosis | None:
    instances = evidence.losses.instances
    if not instances:
        return None
    names = [instance.name for instance in instances]
    if len(instances) == 1:
        summary = f"The instance {names[0]} is down."
        next_step = "Read its engine's log, and restart it."
    else:
        summary = f"The instances {list_names(names)} are down."
        next_step = "Read their engines' logs, and restart them."
    facts = [f"{instance.name} {instance.symptom}" for instance in instances[:MAX_EVIDENCE_LINES]]
    if said_by_gateway := evidence.engine_failures:  # It also names the instances that only fail at times.
        facts = [said_by_gateway, *(fact for fact in facts if fact not in said_by_gateway)]
    is_a_whole_pool = bool(evidence.figures.queued_for("dead_engines"))
    return Diagnosis(
        cause="dead_engines" if is_a_whole_pool else "failing_engines",
        summary=summary,
        evidence=facts,
        next_step=next_step,
        subjects=names,
        since=max((instance.since for instance in instances if instance.since), default=None),
    )
