"""What may be said of a design that has been simulated: how far off its figures may be, and its caveats."""

from collections.abc import Iterator
from math import hypot

from twin.analysis.sizing.demand import Demand
from twin.analysis.sizing.trial import Trial, latencies_of
from twin.analysis.uncertainty import Range, known_error, range_around
from twin.cost.instance import InstanceCost
from twin.deploy.obstacles import obstacles
from twin.schema import Spec
from twin.simulator.results.trust import outside_fit
from twin.specs.scenario import Scenario

NEARLY_FULL_HBM = 0.85
"""Past this share of the usable HBM in weights, an engine's overheads decide how much KV fits."""
STANDARD_ERRORS_IN_RANGE = 2


class Bounds(Spec):
    low: float
    high: float

    @classmethod
    def of(cls, found: Range) -> "Bounds":
        return cls(low=found.low, high=found.high)


def capacity_error(design: Scenario, demand: Demand) -> float:
    """Return the share by which the design's capacity may be off, through the twin and through the trace."""
    return hypot(known_error(design, demand.longest_tokens).throughput, demand.sampling_error)


def ttft_range(trial: Trial, demand: Demand) -> Bounds | None:
    ttft_s = latencies_of(trial.result).ttft_s
    if ttft_s is None:
        return None
    error = hypot(known_error(trial.scenario, demand.longest_tokens).ttft, demand.sampling_error)
    steady = trial.result.steady
    standard_error_s = (steady.ttft_standard_error_s or 0) if steady else 0
    return Bounds.of(range_around(ttft_s, error, STANDARD_ERRORS_IN_RANGE * standard_error_s))


def tpot_range(trial: Trial, demand: Demand) -> Bounds | None:
    tpot_s = latencies_of(trial.result).tpot_s
    if tpot_s is None:
        return None
    return Bounds.of(range_around(tpot_s, known_error(trial.scenario, demand.longest_tokens).tpot))


def describe_ranges(design: Scenario, demand: Demand) -> str:
    known = known_error(design, demand.longest_tokens).describe()
    if not demand.sampling_error:
        return f"The ranges hold the twin's known error. {known}"
    return (
        "The ranges join the twin's known error to the trace's own: resampling its sessions moves the work "
        f"in a request by {demand.sampling_error:.0%} either way, 19 times in 20. {known}"
    )


def describe_context_overrun(design: Scenario, demand: Demand) -> str | None:
    """Return a warning if the figures count on requests that the model, as it is set up, would refuse."""
    limit = design.cluster.model.max_positions
    too_long = demand.share_longer_than(limit)
    if not too_long:
        return None
    how_many = "Under 1%" if too_long < 0.01 else f"{too_long:.0%}"
    return (
        f"{how_many} of the requests are longer than the model's context of {limit:,} tokens, and real "
        f"engines would refuse them. The figures assume a context of {demand.longest_tokens:,} tokens."
    )


def caveats_of(trial: Trial, demand: Demand) -> Iterator[str]:
    cluster = trial.scenario.cluster
    for role in cluster.pools:
        cost = InstanceCost.of(cluster, role)
        share = cost.weight_bytes / cost.usable_hbm_bytes
        if share > NEARLY_FULL_HBM and not cost.kv_cache_tokens:
            yield (
                f"The weights fill {share:.0%} of a {role} GPU's usable HBM, so a few GB of overhead would "
                "take much of the room for KV. Start one instance, and see how many tokens it has room for."
            )
    gpus = [pool.hardware.gpu for pool in cluster.pools.values()]
    yield from outside_fit(cluster.calibration, gpus, demand.longest_tokens)
    if rejected := trial.result.requests.rejected:
        yield f"{rejected / trial.result.requests.submitted:.1%} of the requests are too long for its memory."
    yield from obstacles(trial.scenario)
    if trial.factor > 1:
        yield (
            f"Its latencies are those of a copy with {1 / trial.factor:.0%} of the nodes and of the rate, so "
            "its scenario gives slightly different ones."
        )
