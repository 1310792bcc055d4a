"""A fleet that has been sized and simulated, and the option that describes it to the user."""

from math import ceil, floor
from typing import NamedTuple

from twin.analysis.advice.adoption import steps_to_adopt
from twin.analysis.advice.demand_rate import DemandRate
from twin.analysis.advice.node_search import Sized
from twin.analysis.advice.options import ClassLatencies, Option
from twin.analysis.sizing.costs import monthly_costs
from twin.analysis.sizing.design import gpus_of, hardware_name, node_step, pool_layouts
from twin.analysis.sizing.promise import Bounds, capacity_error, caveats_of, tpot_range, ttft_range
from twin.analysis.sizing.trial import Trial, latencies_of
from twin.deploy.obstacles import best_engine, obstacles, starts_on
from twin.schema import brief
from twin.simulator.results.bottleneck import RESOURCES, ResourceKind
from twin.specs.cluster import ClusterSpec
from twin.specs.prices import Prices
from twin.specs.scenario import Scenario

FAR_BEHIND_SHARE = 0.9
LARGEST_ERROR = 0.75
"""The range of GPUs takes a capacity to be off by at most this share, or else it would have no end."""


class Fleet(NamedTuple):
    name: str
    title: str
    at_demand: Trial
    sized: Sized
    """These runs had the demand and the headroom together."""
    other_samples: tuple[Trial, ...] = ()
    regrowths: int = 0
    """It has been given more nodes this often, because it missed the SLO on another sample."""
    caveat: str | None = None

    @property
    def design(self) -> Scenario:
        return self.at_demand.scenario

    @property
    def gpus(self) -> int:
        return gpus_of(self.design.cluster)

    @property
    def read_use(self) -> float:
        """This is the utilisation of the busiest link that KV crosses, with the headroom used up."""
        use = (self.sized.met or self.at_demand).result.use.mean
        return max(share for name, share in use.items() if RESOURCES[name].kind is ResourceKind.LINK)


def is_deployable(design: Scenario, today: Scenario) -> bool:
    """Today's fleet evidently runs, so whatever stands in its way too is not held against a design."""
    if starts_on(today, best_engine(today)) and not starts_on(design, best_engine(design)):
        return False
    return len(obstacles(design)) <= len(obstacles(today))


def option_of(fleet: Fleet, today: Fleet, rate: DemandRate, prices: Prices) -> Option:
    trial = fleet.at_demand
    result = trial.result
    design = fleet.design
    demand = rate.demand
    costs = monthly_costs(design, demand, rate.requests_per_s, prices)
    todays_costs = monthly_costs(today.design, demand, rate.requests_per_s, prices)
    gpus = fleet.gpus
    gpus_range = None if fleet is today else _gpus_range(design.cluster, capacity_error(design, demand))
    cost_range = None
    if gpus_range and costs.per_month is not None:
        node_cost = costs.per_month - (costs.storage.cost_per_month or 0)
        low, high = (costs.per_month + node_cost * (count / gpus - 1) for _, count in gpus_range)
        cost_range = Bounds(low=low, high=high)
    caveats = [fleet.caveat] if fleet.caveat else []
    if trial.served_share < FAR_BEHIND_SHARE and not trial.meets_slo:
        caveats.append(
            f"It serves only {trial.served_share:.0%} of the demand, so its latencies grow for as long as "
            "the run lasts."
        )
    caveats += caveats_of(trial, demand)
    if missed := sum(not each.meets_slo for each in fleet.other_samples):
        caveats.append(
            f"It missed the SLO on {missed} of {len(fleet.other_samples)} other samples of the workload."
        )
    return Option(
        name=fleet.name,
        title=fleet.title,
        cost_per_month=costs.per_month,
        saving=1 - costs.deciding / todays_costs.deciding,
        gpus=gpus,
        hardware=hardware_name(design.cluster),
        pools=pool_layouts(design.cluster),
        costs=costs,
        meets_slo=trial.meets_slo,
        requests_per_s=trial.served_share * trial.requests_per_s,
        **latencies_of(result)._asdict(),
        ttft_p99_s=(result.steady or result).ttft_s.p99,
        classes={
            name: ClassLatencies(**latencies_of(each)._asdict()) for name, each in result.classes.items()
        },
        hit_rate=trial.hit_rate,
        limited_by=fleet.sized.limit,
        gpus_range=gpus_range,
        cost_per_month_range=cost_range,
        ttft_range_s=ttft_range(trial, demand),
        tpot_range_s=tpot_range(trial, demand),
        uses_dualpath=bool(design.cluster.prefill and design.cluster.store and design.policy.second_path),
        to_adopt=steps_to_adopt(today.design, design),
        caveats=caveats,
        is_deployable=is_deployable(design, today.design),
        scenario=brief(design),
    )


def _gpus_range(cluster: ClusterSpec, capacity_error: float) -> Bounds:
    """Return the GPUs that are needed if each serves that share more or less, in whole instances."""
    error = min(LARGEST_ERROR, capacity_error)
    low = 0
    high = 0
    for role, pool in cluster.pools.items():
        step_gpus = node_step(cluster, role) * pool.hardware.gpus
        steps = pool.gpus // step_gpus
        low += step_gpus * max(1, floor(steps / (1 + error)))
        high += step_gpus * ceil(steps / (1 - error))
    return Bounds(low=low, high=high)
