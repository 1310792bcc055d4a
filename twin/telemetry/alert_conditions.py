"""An alert condition is something that is wrong with a cluster now. One that lasts becomes an alert."""

from typing import NamedTuple

from twin.specs.sample import DECODE_READS, ENGINES, READ_ENDS
from twin.specs.workload import Slo
from twin.telemetry.cluster_state import Assessment, ClusterState
from twin.telemetry.diagnosis import Cause, Diagnosis
from twin.telemetry.diagnosis.losses import describe_loss
from twin.telemetry.figures import Figures
from twin.telemetry.histograms import Latency
from twin.telemetry.losses import Losses
from twin.units import seconds

NODE_LOST = "node_lost"
INSTANCE_LOST = "instance_lost"
LOSS_KINDS = (NODE_LOST, INSTANCE_LOST)

_CAUSES_OF_LOSSES: tuple[Cause, ...] = ("node_lost", "dead_engines", "failing_engines")
_CAUSES_WITHOUT_ALERTS: tuple[Cause, ...] = ("none", "unknown", "recovering")
_COLLECTORS_WITH_OWN_ALERTS = (DECODE_READS, READ_ENDS, ENGINES)
"""A failure of one of these is already raised as an outage of a path, or by the diagnosis."""


class AlertKey(NamedTuple):
    kind: str
    subject: str


class Condition(NamedTuple):
    summary: str
    severity: float = 0
    """The severity tells the worst moment of one alert from its others. It does not rank alerts."""


def active_conditions(
    state: ClusterState, slo: Slo, now: float, assessment: Assessment | None = None
) -> dict[AlertKey, Condition]:
    """Return each condition that holds now. A caller that has assessed the state already saves that work."""
    evidence, problems = assessment or state.assess(now)
    summaries = {
        **_losses(evidence.losses),
        **_stale_agents(state, now),
        **_path_outages(state, now),
        **_failed_collectors(state, now),
    }
    return {
        **{key: Condition(summary) for key, summary in summaries.items()},
        **_slo_violations(evidence.figures, slo),
        **_diagnosed_causes(problems, evidence.figures),
    }


def _losses(losses: Losses) -> dict[AlertKey, str]:
    summaries = {
        AlertKey(NODE_LOST, node.name): f"The node {node.name} is lost: it {describe_loss(node)}."
        for node in losses.nodes
    }
    for instance in losses.instances:
        symptom = instance.symptom.removesuffix(".")
        summaries[AlertKey(INSTANCE_LOST, instance.name)] = (
            f"The instance {instance.name} is down: it {symptom}."
        )
    return summaries


def _stale_agents(state: ClusterState, now: float) -> dict[AlertKey, str]:
    """Return a condition for each silent agent, unless all of its nodes are drained and so may be off."""
    stale = [name for name, source in state.sources.items() if source.is_stale(now)]
    if not stale:
        return {}
    with_nodes = {node.source for node in state.nodes.values()}
    with_expected_nodes = {
        node.source for node in state.nodes.values() if state.roster.expects_node(node.name)
    }
    may_be_off = with_nodes - with_expected_nodes
    return {
        AlertKey("stale_agent", name): f"The agent {name} has stopped reporting."
        for name in stale
        if name not in may_be_off and not state.sources[name].is_catching_up(now)
    }


def _path_outages(state: ClusterState, now: float) -> dict[AlertKey, str]:
    outages = state.outages(now)
    conditions = {}
    if outages.decode_reads:
        conditions[AlertKey("path", "decode")] = (
            f"Prefill reads for itself again, since the second path does not deliver: {outages.decode_reads}."
        )
    if outages.read_ends:
        conditions[AlertKey("path", "read-ends")] = (
            "The gateway cannot learn when reads end, so the switches that depend on that are off: "
            f"{outages.read_ends}."
        )
    return conditions


def _failed_collectors(state: ClusterState, now: float) -> dict[AlertKey, str]:
    """Return a condition for each agent that reports a failure of its own, such as a name in use twice."""
    conditions = {}
    for name, source in state.sources.items():
        if not source.failed_collectors or source.is_stale(now):
            continue
        failures = []
        for key, detail in source.failed_collectors.items():
            collector = key.removeprefix(f"{name} ")
            if collector not in _COLLECTORS_WITH_OWN_ALERTS:
                failures.append(f"{collector}: {detail.removesuffix('.')}")
        if failures:
            conditions[AlertKey("collector", name)] = (
                f"The agent {name} reports a failure of {'; '.join(failures)}."
            )
    return conditions


def _slo_violations(figures: Figures, slo: Slo) -> dict[AlertKey, Condition]:
    """Hold each class to its own SLO. A latency that no class reports is held to the cluster's SLO."""
    conditions = {}

    def check(key: AlertKey, label: str, latency: Latency | None, limit_s: float, slo: Slo) -> None:
        if latency is None:
            return
        value_s = getattr(latency, slo.statistic)
        if value_s > limit_s:
            summary = (
                f"The {slo.statistic} {label} is {seconds(value_s)}, over the SLO of {seconds(limit_s)}."
            )
            conditions[key] = Condition(summary, severity=value_s)

    for name, each in figures.reported_classes.items():
        check(AlertKey("class_ttft", name), f"TTFT of {name}", each.ttft_s, each.slo.ttft_s, each.slo)
        check(AlertKey("class_tpot", name), f"TPOT of {name}", each.tpot_s, each.slo.tpot_s, each.slo)
    if not figures.has_ttft_by_class:
        check(AlertKey("slo", "ttft"), _ttft_label(figures), figures.best_known_ttft_s, slo.ttft_s, slo)
    if not figures.has_tpot_by_class:
        check(AlertKey("slo", "tpot"), "TPOT", figures.tpot_s, slo.tpot_s, slo)
    return conditions


def _ttft_label(figures: Figures) -> str:
    if figures.ttft_s:
        return "TTFT"
    if figures.decode_times_prefill or figures.first_token_s.colocated:
        return "TTFT at the engines"
    return "TTFT on prefill alone"


def _diagnosed_causes(problems: list[Diagnosis], figures: Figures) -> dict[AlertKey, Condition]:
    conditions = {}
    for problem in problems:
        has_its_own_alerts = problem.cause in _CAUSES_OF_LOSSES and problem.subjects
        if not has_its_own_alerts and problem.cause not in _CAUSES_WITHOUT_ALERTS:
            summary = f"{problem.summary} {problem.next_step}"
            conditions[AlertKey("diagnosis", problem.cause)] = Condition(summary, severity=figures.backlog)
    return conditions
