"""A live cluster as a scenario, built only from the metrics that a real fleet exposes."""

from typing import Any, NamedTuple

from twin.analysis.observed_classes import ObservedClass, observed_classes
from twin.analysis.observed_faults import (
    NodeSpeeds,
    faults_of_nodes,
    pools_with_no_instance,
    without_losses_in,
)
from twin.analysis.observed_lengths import lengths_with_mean
from twin.analysis.run_size import steady_scenario, total_agents, whole_agents
from twin.analysis.serving_metrics import ServingMetrics, measured_metrics
from twin.control.declaration import mean_pause_s
from twin.cost.throughput import estimate_capacity
from twin.errors import InputError, validated
from twin.schema import Spec
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy
from twin.specs.scenario import Scenario
from twin.specs.workload import Workload
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.declaration import ASSUMED_PAUSE_S, UNDECLARED
from twin.telemetry.figures import Figures, figures_of
from twin.telemetry.histograms import HistogramBin
from twin.telemetry.shape import ClusterShape, shape_of_figures
from twin.units import seconds
from twin.workloads.load import mean_request

MIN_REQUESTS = 50
MIN_CYCLE_S = 0.1
"""A turn and its pause take at least this long, even if the cluster reports no latency."""


class TooLittleTraffic(InputError):
    """The cluster has reported too few requests to build a workload from."""


class Observation(Spec):
    """A scenario that reproduces a stretch of a cluster's traffic, and what was measured in that stretch."""

    scenario: Scenario
    measured: ServingMetrics
    assumptions: list[str]

    def assuming(self, assumptions: list[str]) -> "Observation":
        """Return a copy that lists these assumptions after its own."""
        return self.model_copy(update={"assumptions": self.assumptions + assumptions})


class ReportedTraffic(NamedTuple):
    requests_per_s: float
    mean_prompt_tokens: float
    mean_output_tokens: float
    prompt_histogram: list[HistogramBin]
    output_histogram: list[HistogramBin]


def observe(
    definition: ClusterDefinition,
    policy: Policy,
    aggregate: ClusterAggregate,
    span_s: int,
    speeds: NodeSpeeds | None = None,
) -> Observation:
    """Return the cluster as it was in the aggregate's `span_s` seconds. The speeds become its faults."""
    cluster = definition.cluster
    figures = figures_of(aggregate, span_s or 1)
    if cluster is None:
        raise InputError(
            what_to_declare(definition.name, shape_of_figures(figures, UNDECLARED, store_is_reported=False))
        )
    traffic = _reported_traffic(definition.name, figures, aggregate, span_s)
    measured = measured_metrics(figures)
    pause_s = mean_pause_s(definition.traffic) if definition.traffic else ASSUMED_PAUSE_S
    faults = faults_of_nodes(cluster, definition.topology(), speeds) if speeds else []
    pools_out = pools_with_no_instance(cluster, faults)
    faults = without_losses_in(pools_out, cluster, faults)

    hit_rate = figures.hit_rate or 0
    classes = observed_classes(definition, figures, traffic.mean_prompt_tokens, traffic.mean_output_tokens)
    if classes:
        class_workloads = [_class_workload(each, traffic, hit_rate) for each in classes]
        workload: dict[str, Any] = {"classes": class_workloads}
        requests_per_s = sum(each.requests_per_s for each in classes)
        cycle_s = sum(each["agents"] for each in class_workloads) / requests_per_s
    else:
        workload = {"observed": _lengths(traffic, hit_rate), "tool_s": pause_s}
        requests_per_s = traffic.requests_per_s
        cycle_s = pause_s + (measured.ttft_s or 0) + traffic.mean_output_tokens * (measured.tpot_s or 0)
    parts = {
        "cluster": cluster,
        "workload": workload,
        "policy": policy,
        "slo": definition.slo,
        "faults": faults,
    }
    scenario = validated(Scenario, parts, definition.name)
    scenario = steady_scenario(scenario, requests_per_s, max(MIN_CYCLE_S, cycle_s))

    assumptions = [
        _describe_traffic(traffic, span_s),
        *_describe_agents(scenario, definition),
        _describe_cache_hits(figures.hit_rate),
        _describe_lengths(traffic),
    ]
    if figures.hit_rate is not None and not cluster.store:
        assumptions.append(
            "Engines do not report what they have evicted, so a larger cache cannot raise that hit rate here."
        )
    if figures.ttft_s is None:
        assumptions.append(
            f"No router reports TTFT, so the {cluster.prefilling_role} engines' own stands in for it."
        )
    assumptions += [
        f"The scenario includes this fault, which the cluster has now: {each}." for each in faults
    ]
    assumptions += [
        f"Every {role} instance has a node that is lost or drained now. A cluster with none would serve "
        "nothing, so they are simulated as back in service."
        for role in pools_out
    ]
    return Observation(scenario=scenario, measured=measured, assumptions=assumptions)


def _lengths(traffic: ReportedTraffic, hit_rate: float) -> dict[str, Any]:
    return {
        "prompt_tokens": lengths_with_mean(traffic.prompt_histogram, traffic.mean_prompt_tokens),
        "output_tokens": lengths_with_mean(traffic.output_histogram, traffic.mean_output_tokens),
        "hit_rate": hit_rate,
    }


def _class_workload(observed: ObservedClass, traffic: ReportedTraffic, hit_rate: float) -> dict[str, Any]:
    """Engines cannot tell classes apart, so each class takes their histograms, scaled to its own means."""
    own_traffic = traffic._replace(
        mean_prompt_tokens=observed.mean_prompt_tokens, mean_output_tokens=observed.mean_output_tokens
    )
    return {
        "name": observed.name,
        "observed": _lengths(own_traffic, hit_rate),
        "tool_s": observed.pause_s,
        "agents": whole_agents(observed.requests_per_s * observed.cycle_s),
        **observed.settings,
    }


def what_to_declare(name: str, shape: ClusterShape) -> str:
    """Say what a watched cluster must declare to have a twin, with an example of the same shape."""
    keys = ["model: qwen3-235b-a22b"]
    keys += [f"{role}: {{nodes: 2, hardware: hgx-h200, tp: 8}}" for role in shape.roles]
    if not shape.has_store:
        keys.append("storage: none")
    return (
        f"{name} has no twin yet; declare its model, and each pool's nodes, hardware and parallelism, "
        f"under `cluster` in its manifest, as in cluster: {{{', '.join(keys)}}}"
    )


def observe_declared_workload(definition: ClusterDefinition, policy: Policy) -> Observation:
    """Return the cluster under the workload that it declares, for when too little traffic was measured."""
    scenario = _as_declared(definition, policy, definition.traffic)
    cycle_s = estimate_capacity(scenario, mean_request(scenario)).cycle_s
    return Observation(
        scenario=steady_scenario(scenario, total_agents(scenario.workload) / cycle_s, cycle_s),
        measured=ServingMetrics(),
        assumptions=[
            "Too little traffic has been reported, so the workload is the one that the cluster declares."
        ],
    )


def observe_idle(definition: ClusterDefinition, policy: Policy) -> Observation:
    """Return a cluster that has no traffic. Its workload only stands in for the trace to be played."""
    scenario = _as_declared(definition, policy, Workload(preset="agent-64k"))
    return Observation(scenario=scenario, measured=ServingMetrics(), assumptions=[])


def _as_declared(definition: ClusterDefinition, policy: Policy, workload: Workload | None) -> Scenario:
    parts = {"cluster": definition.cluster, "workload": workload, "policy": policy, "slo": definition.slo}
    return validated(Scenario, parts, definition.name)


def _reported_traffic(
    cluster_name: str, figures: Figures, aggregate: ClusterAggregate, span_s: int
) -> ReportedTraffic:
    requests_per_s = figures.requests_per_s or 0
    requests = requests_per_s * span_s
    if requests < MIN_REQUESTS or not figures.prompt_tokens_per_s or not figures.output_tokens_per_s:
        reported = f"{requests:.0f} requests in {seconds(span_s)}" if span_s else "no recent traffic"
        raise TooLittleTraffic(
            f"{cluster_name} has reported {reported}; building a workload needs "
            f"at least {MIN_REQUESTS} requests, with their counts of prompt and output tokens"
        )
    return ReportedTraffic(
        requests_per_s=requests_per_s,
        mean_prompt_tokens=figures.prompt_tokens_per_s / requests_per_s,
        mean_output_tokens=figures.output_tokens_per_s / requests_per_s,
        prompt_histogram=aggregate.prompt_length_bins(),
        output_histogram=aggregate.output_length_bins(),
    )


def _describe_traffic(traffic: ReportedTraffic, span_s: int) -> str:
    return (
        f"The cluster served {traffic.requests_per_s:.3g} requests a second over {seconds(span_s)}. "
        f"The mean request had {traffic.mean_prompt_tokens:,.0f} prompt tokens "
        f"and {traffic.mean_output_tokens:,.0f} output tokens."
    )


def _describe_agents(scenario: Scenario, definition: ClusterDefinition) -> list[str]:
    workload = scenario.workload
    declared_classes = definition.workload.classes if definition.workload else ()
    with_own_pause = {each.name for each in declared_classes if each.has_source}
    if workload.classes:
        lines = [
            _describe_population(f"Agents of {each.name}", "their", each, each.name in with_own_pause)
            for each in workload.classes
        ]
        return [
            *lines,
            "Every class is assumed to have the cluster's hit rate, and the shape of its lengths.",
        ]
    lines = [_describe_population("Agents", "that", workload, definition.traffic is not None)]
    if declared_classes:
        lines.append("No router reports the classes, so they are simulated as one workload.")
    return lines


def _describe_population(subject: str, whose: str, workload: Workload, pause_is_declared: bool) -> str:
    if pause_is_declared:
        source = "as the cluster's workload declares"
    else:
        source = "an assumption, since no engine reports it"
    return (
        f"{subject} pause for {seconds(workload.pause_s)} between turns ({source}). By Little's law, "
        f"{whose} rate takes {workload.agents:,} agents, each of which waits for its answer."
    )


def _describe_cache_hits(hit_rate: float | None) -> str:
    if hit_rate is None:
        return "No engine reports cached tokens, so the prefix cache is assumed to have no hits."
    return f"On average, {hit_rate:.1%} of each prompt hits the prefix cache."


def _describe_lengths(traffic: ReportedTraffic) -> str:
    if traffic.prompt_histogram and traffic.output_histogram:
        return "Prompt and output lengths follow the engines' histograms, scaled to match the token counters."
    return "Lengths for which no engine has a histogram are uniform, from 0.5 to 1.5 times their mean."
