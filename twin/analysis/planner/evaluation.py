"""This module finds one candidate's capacity by simulation, and then its figures at a safe rate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from twin.analysis.planner.recommendation import Deployment
from twin.analysis.sizing.costs import HOURS_IN_MONTH, monthly_costs
from twin.analysis.sizing.demand import Demand, typed_rate
from twin.analysis.sizing.design import buffering_roles, hardware_name, pool_layouts, with_hardware
from twin.analysis.sizing.highest_rate import RateSearch
from twin.analysis.sizing.promise import Bounds, capacity_error, caveats_of, tpot_range, ttft_range
from twin.analysis.sizing.trial import Trial, latencies_of, run_whole
from twin.analysis.uncertainty import range_around
from twin.cost.cache_capacity import caching_roles
from twin.schema import brief
from twin.simulator.results.bottleneck import SATURATED
from twin.specs.prices import Prices
from twin.specs.scenario import Scenario

SECONDS_PER_HOUR = 3600
MAX_CONFIRMATIONS = 4
BACK_OFF = 0.94
"""If the whole deployment misses the SLO at the rate that a search found, this share of it is tried."""


def search_capacity(
    design: Scenario,
    demand: Demand,
    first_rate: float,
    buffer_sizes_gb: Sequence[float],
    progress: Callable[[float], None],
    least_rate: float = 0,
) -> RateSearch:
    """Search for the design's highest rate. While a buffer is full at that rate, try a larger one."""
    search = RateSearch(design, demand, progress)
    search.run(first_rate, least_rate)
    roles = buffering_roles(design)
    for buffer_gb in buffer_sizes_gb:
        missed = search.lowest_missed
        if not (roles and missed) or buffer_gb <= design.cluster.pool(roles[0]).hardware.buffer_gb:
            continue
        if all(missed.result.use.mean.get(f"{role}_buffer", 0) < SATURATED for role in roles):
            break
        larger = RateSearch(with_hardware(design, roles, buffer_gb=buffer_gb), demand, progress)
        larger.run(missed.requests_per_s, least_rate)
        if larger.requests_per_s <= search.requests_per_s:
            break
        search = larger
    return search


@dataclass(eq=False)
class Evaluation:
    """A candidate that meets the SLO at some rate."""

    at_capacity: Trial
    bottleneck: str
    gpus: int
    hardware_cost: float
    requests_per_s: float
    """This rate leaves the headroom."""
    hourly_cost: float = 0
    at_rate: Trial | None = None
    """Only a candidate that is to be shown is simulated again, whole and at that rate."""

    @property
    def is_colocated(self) -> bool:
        return self.at_capacity.scenario.cluster.colocated is not None

    def price(self, demand: Demand, prices: Prices) -> None:
        costs = monthly_costs(self.at_capacity.scenario, demand, self.requests_per_s, prices)
        others = (costs.dram.cost_per_month or 0) + (costs.storage.cost_per_month or 0)
        self.hourly_cost = self.hardware_cost + others / HOURS_IN_MONTH

    def confirm(self, demand: Demand, progress: Callable[[float], None]) -> bool:
        """Simulate the whole deployment at its rate, or else at a lower one. Return whether any holds."""
        if self.at_capacity.factor == 1 and self.at_capacity.requests_per_s == self.requests_per_s:
            self.at_rate = self.at_capacity
            return True
        for _ in range(MAX_CONFIRMATIONS):
            trial = run_whole(self.at_capacity.scenario, demand, self.requests_per_s, progress)
            if trial.meets_slo:
                self.at_rate = trial
                return True
            self.requests_per_s = typed_rate(BACK_OFF * self.requests_per_s)
        return False

    def deployment(self, demand: Demand, is_priced: bool) -> Deployment:
        """Return the row of a confirmed candidate. Every row counts the demand's own tokens in a request."""
        trial = self.at_rate or self.at_capacity
        scenario = trial.scenario
        cluster = scenario.cluster
        hardware = cluster.pool(cluster.prefilling_role).hardware
        output_tokens_per_s = self.requests_per_s * max(1, demand.mean_request.output_tokens)
        hours_per_million_tokens = 1e6 / SECONDS_PER_HOUR / output_tokens_per_s
        latencies = latencies_of(trial.result)
        return Deployment(
            hardware=hardware_name(cluster),
            gpus=self.gpus,
            sides=pool_layouts(cluster),
            precision=cluster.precision or cluster.model.precision,
            draft_tokens=cluster.mtp.draft_tokens,
            storage_nics=hardware.storage_nics if cluster.store else 0,
            policy=scenario.policy.preset,
            requests_per_s=self.requests_per_s,
            output_tokens_per_s=output_tokens_per_s,
            ttft_s=latencies.ttft_s,
            tpot_s=latencies.tpot_s,
            gpu_hours_per_million_tokens=self.gpus * hours_per_million_tokens,
            cost_per_hour=self.hourly_cost if is_priced else None,
            cost_per_million_tokens=self.hourly_cost * hours_per_million_tokens if is_priced else None,
            bottleneck=self.bottleneck,
            scenario=brief(scenario),
            dram_cache_gb=hardware.dram_cache_gb if caching_roles(cluster, scenario.policy) else None,
            buffer_gb=hardware.buffer_gb if buffering_roles(scenario) else None,
            hit_rate=trial.hit_rate,
            requests_per_s_range=Bounds.of(
                range_around(self.requests_per_s, capacity_error(scenario, demand))
            ),
            ttft_range_s=ttft_range(trial, demand),
            tpot_range_s=tpot_range(trial, demand),
            caveats=list(caveats_of(trial, demand)),
        )
