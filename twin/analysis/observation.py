"""A live cluster as a scenario, from nothing but what a real fleet exposes."""

from collections.abc import Callable
from typing import Any

from twin.analysis.run_size import CYCLES, miniature, steady_scenario
from twin.cost.throughput import estimate_capacity
from twin.errors import InputError, validated
from twin.schema import Spec
from twin.simulator.hardware import simulated_engines
from twin.simulator.run import simulate
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import MAX_FAULTS, SLOWEST, Fault
from twin.specs.policy import Policy
from twin.specs.roles import ROLES
from twin.specs.scenario import Scenario
from twin.specs.workload import Bin
from twin.telemetry.figures import Figures, figures_of
from twin.telemetry.tally import Tally, bins_in
from twin.units import seconds
from twin.workloads.load import mean_request

FEWEST_REQUESTS = 50
ASSUMED_PAUSE_S = 10
QUICK_REQUESTS, MOST_REQUESTS = 15_000, 150_000


class TooQuiet(InputError):
    """There is too little traffic to build a workload from."""


class ServingMetrics(Spec):
    """What the twin and the cluster can be compared on. Latencies are means."""

    requests_per_s: float | None = None
    ttft_s: float | None = None
    tpot_s: float | None = None
    storage_read_s: float | None = None


class Observation(Spec):
    scenario: Scenario
    measured: ServingMetrics
    assumptions: list[str]


def observe(
    definition: ClusterDefinition,
    policy: Policy,
    tally: Tally,
    span_s: int,
    speeds: dict[str, float | None] | None = None,
) -> Observation:
    """`tally` covers `span_s`. `speeds` has each slow node's share of its read rate; None if it is out."""
    if definition.cluster is None:
        raise InputError(
            f"{definition.name} has no twin until its model and sides are declared, under `cluster`"
        )
    figures, bins = figures_of(tally, span_s or 1), bins_in(tally)
    rate = figures.requests_per_s or 0
    if rate * span_s < FEWEST_REQUESTS or not (figures.prompt_tokens_per_s and figures.output_tokens_per_s):
        raise TooQuiet(
            f"{definition.name} has reported {rate * span_s:.0f} requests in that time; a workload needs "
            f"{FEWEST_REQUESTS}, with their prompt and generated tokens"
        )
    prompt, output = figures.prompt_tokens_per_s / rate, figures.output_tokens_per_s / rate
    prompts = bins["prefill.prompt_lengths"] + bins["other.prompt_lengths"]
    outputs = bins["decode.output_lengths"] + bins["other.output_lengths"]
    pause_s = definition.workload.pause_s if definition.workload else ASSUMED_PAUSE_S
    observed = {
        "prompt_tokens": _with_mean(prompts, prompt),
        "output_tokens": _with_mean(outputs, output),
        "hit_rate": figures.hit_rate or 0,
    }
    faults = _faults(definition, speeds or {})
    parts = {"cluster": definition.cluster, "policy": policy, "slo": definition.slo, "faults": faults}
    scenario = validated(
        Scenario, parts | {"workload": {"observed": observed, "tool_s": pause_s}}, definition.name
    )
    measured = _vitals(figures)
    scenario = steady_scenario(
        scenario, rate, max(0.1, pause_s + (measured.ttft_s or 0) + output * (measured.tpot_s or 0))
    )
    assumptions = [
        f"{rate:.3g} requests a second for {seconds(span_s)}, of {prompt:,.0f} tokens in, {output:,.0f} out.",
        f"Agents pause {seconds(pause_s)} between turns ("
        + (
            "as the cluster's workload declares"
            if definition.workload
            else "assumed, as no engine reports it"
        )
        + f"), so by Little's law {scenario.workload.agents:,} are at work. Each waits for its answer.",
        f"Every prompt has {figures.hit_rate:.1%} cached, on average."
        if figures.hit_rate is not None
        else "No engine reports cached tokens, so nothing is taken to be cached.",
        "Lengths follow the engines' histograms, scaled to the token counters."
        if prompts and outputs
        else "Where no engine has a histogram of lengths, they are even from half to 1.5 times their mean.",
        *["No router reports TTFT, so prefill's leg stands for it."] * (figures.ttft_s is None),
        *(f"As now: {fault}." for fault in faults),
    ]
    return Observation(scenario=scenario, measured=measured, assumptions=assumptions)


def as_declared(definition: ClusterDefinition, policy: Policy) -> Observation:
    parts = {
        "cluster": definition.cluster,
        "workload": definition.workload,
        "policy": policy,
        "slo": definition.slo,
    }
    scenario = validated(Scenario, parts, definition.name)
    cycle_s = estimate_capacity(scenario, mean_request(scenario)).cycle_s
    return Observation(
        scenario=steady_scenario(scenario, scenario.workload.agents / cycle_s, cycle_s),
        measured=ServingMetrics(),
        assumptions=[
            "Too little traffic has been reported, so the workload is the one that the cluster declares."
        ],
    )


def predict(
    scenario: Scenario, progress: Callable[[float], None] | None = None
) -> tuple[ServingMetrics, dict[str, Any]]:
    """A few seconds' work. With the figures of the SLO's statistic, and the limit in a sentence."""
    workload = scenario.workload
    requests = workload.agents * CYCLES
    small, parts = miniature(scenario, requests / QUICK_REQUESTS)
    if requests / parts > MOST_REQUESTS:
        raise InputError(f"{workload.agents:,} agents are too many to simulate at once; start a what-if run")
    result = simulate(small, progress)
    if not (steady := result.steady):
        raise InputError(f"the twin served too few requests to judge. {result.bottleneck}")
    read = result.read_bytes["prefill"] + result.read_bytes["decode"]
    stored_share = result.hit_tokens_by_tier["storage"] / max(1, result.tokens["hit"])
    vitals = ServingMetrics(
        requests_per_s=parts * steady.requests_per_s,
        ttft_s=steady.ttft_s.mean,
        tpot_s=steady.tpot_s.mean,
        storage_read_s=(result.ttft_phases_s["read"] or 0) / stored_share if read and stored_share else None,
    )
    return vitals, {
        "requests_per_s": vitals.requests_per_s,
        "ttft_s": steady.ttft_s.model_dump(),
        "tpot_s": steady.tpot_s.model_dump(),
        "within_slo": steady.within_slo,
        "path_split": result.path_split(),
        "bottleneck": result.bottleneck,
    }


def _vitals(figures: Figures) -> ServingMetrics:
    ttft, tpot, read = figures.ttft_s or figures.first_token_s.prefill, figures.tpot_s, figures.storage_read_s
    return ServingMetrics(
        requests_per_s=figures.requests_per_s,
        ttft_s=ttft and ttft.mean,
        tpot_s=tpot and tpot.mean,
        storage_read_s=read and read.mean,
    )


def _with_mean(bins: list[Bin], mean: float) -> list[Bin]:
    """Buckets are coarse, and the counters exact."""
    bins = sorted(each for each in bins if each[2] > 1e-6 and each[1])[-256:] or [(0.5, 1.5, 1)]
    scale = (
        mean * sum(count for _, _, count in bins) / sum((low + high) / 2 * count for low, high, count in bins)
    )
    return [
        (round(low * scale, 1), round(high * scale, 1), float(f"{count:.4g}")) for low, high, count in bins
    ]


def _faults(definition: ClusterDefinition, speeds: dict[str, float | None]) -> list[Fault]:
    """A scenario's nodes are named by their place among their side's instances."""
    assert definition.cluster
    faults: list[Fault] = []
    if not speeds:
        return faults
    engine_map = simulated_engines(definition.cluster, definition.topology())
    for role in ROLES:
        for number, node in enumerate(node for nodes in engine_map.readers[role] for node in nodes):
            if node.name in speeds:
                speed = speeds[node.name]
                kind: dict[str, object] = (
                    {"kind": "node"}
                    if speed is None
                    else {"kind": "nic", "speed": speed and max(SLOWEST, round(speed, 2))}
                )
                faults.append(Fault.model_validate({"node": f"{role}-{number}", **kind}))
    return faults[:MAX_FAULTS]
