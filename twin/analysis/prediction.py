"""A prediction of a steady cluster's rate and latency, which takes a few seconds."""

from collections.abc import Callable
from typing import NamedTuple

from twin.analysis.run_size import (
    MIN_SLICE_ENGINES,
    STEADY_REQUESTS,
    STEADY_TURNS,
    fewest_engines,
    scale_down,
    total_agents,
)
from twin.analysis.serving_metrics import ServingMetrics
from twin.errors import InputError
from twin.schema import Spec
from twin.simulator.results.headroom import describe_headroom
from twin.simulator.results.result import Distribution, Result, Steady
from twin.simulator.run import simulate
from twin.specs.scenario import Scenario

TARGET_REQUESTS = 15_000
"""The cluster is scaled down until its run has about this many requests."""
MAX_REQUESTS = 150_000
"""A cluster that cannot be scaled down to this many requests is refused."""


class PredictedClass(Spec):
    """The twin expects this of one workload class, which it judges by that class's own SLO."""

    requests_per_s: float
    ttft_s: Distribution
    tpot_s: Distribution
    within_slo: bool


class PredictedSteadyState(Spec):
    """The twin expects this of the cluster after warm-up."""

    requests_per_s: float
    ttft_s: Distribution
    tpot_s: Distribution
    within_slo: bool
    path_split: dict[str, float | None]
    bottleneck: str
    classes: dict[str, PredictedClass] = {}


class ServingPrediction(NamedTuple):
    metrics: ServingMetrics
    """A live cluster reports the same means, so they can be compared."""
    steady_state: PredictedSteadyState
    factor: int = 1
    """The cluster has this many times the nodes, the storage and the agents of the copy that was run."""


def predict(
    scenario: Scenario, progress: Callable[[float], None] | None = None, quickly: bool = False
) -> ServingPrediction:
    """Simulate a scaled-down copy of a steady scenario, and return the figures of the whole cluster.

    With `quickly`, the copy is no larger than steady means need, if that leaves each pool enough engines.
    """
    agents = total_agents(scenario.workload)
    requests = agents * STEADY_TURNS
    scaled = scale_down(scenario, requests / TARGET_REQUESTS)
    if quickly:
        smaller = scale_down(scenario, requests / STEADY_REQUESTS)
        if fewest_engines(smaller.scenario.cluster) >= MIN_SLICE_ENGINES:
            scaled = smaller
    if requests / scaled.factor > MAX_REQUESTS:
        raise InputError(f"{agents:,} agents are too many for a quick prediction; start a what-if run")

    result = simulate(scaled.scenario, progress)
    steady = result.steady
    if steady is None:
        raise InputError(f"the twin served too few requests to make a prediction. {result.bottleneck}")

    requests_per_s = scaled.factor * steady.requests_per_s
    metrics = ServingMetrics(
        requests_per_s=requests_per_s,
        ttft_s=steady.ttft_s.mean,
        tpot_s=steady.tpot_s.mean,
        storage_read_s=_mean_storage_read_s(result),
    )
    steady_state = PredictedSteadyState(
        requests_per_s=requests_per_s,
        ttft_s=steady.ttft_s,
        tpot_s=steady.tpot_s,
        within_slo=steady.within_slo,
        path_split=result.path_split(),
        bottleneck=_bottleneck_of_whole(result, scaled.factor),
        classes={
            name: _predicted_class(each.steady, scaled.factor)
            for name, each in result.classes.items()
            if each.steady
        },
    )
    return ServingPrediction(metrics, steady_state, scaled.factor)


def _bottleneck_of_whole(result: Result, factor: int) -> str:
    """Return the copy's verdict, with the request rates of the whole cluster."""
    of_copy = result.headroom
    if of_copy is None:
        return result.bottleneck
    of_whole = of_copy.model_copy(update={"requests_per_s": factor * of_copy.requests_per_s})
    return result.bottleneck.replace(describe_headroom(of_copy), describe_headroom(of_whole))


def _predicted_class(steady: Steady, factor: int) -> PredictedClass:
    return PredictedClass(
        requests_per_s=factor * steady.requests_per_s,
        ttft_s=steady.ttft_s,
        tpot_s=steady.tpot_s,
        within_slo=steady.within_slo,
    )


def _mean_storage_read_s(result: Result) -> float | None:
    """Return the mean time of one read from storage, or None if there was no read.

    The result's read phase is a mean over all requests, but a cluster times only those that read.
    """
    share_from_storage = result.hit_tokens_by_tier["storage"] / max(1, result.tokens["hit"])
    if not share_from_storage or not any(result.read_bytes.values()):
        return None
    return (result.ttft_phases_s["read"] or 0) / share_from_storage
