"""A trial is one simulation of a design at a request rate. It says whether that met the SLO, and why not."""

from math import ceil, gcd
from typing import Literal, NamedTuple

from twin.analysis.progress import Progress
from twin.analysis.run_size import MIN_SLICE_ENGINES, fewest_engines
from twin.analysis.sizing.demand import RUN_REQUESTS, Demand
from twin.analysis.sizing.design import node_step, with_cluster, with_nodes
from twin.simulator.results.bottleneck import RESOURCES
from twin.simulator.results.result import ClassResult, Distribution, Result
from twin.simulator.run import simulate
from twin.specs.roles import Role
from twin.specs.scenario import Scenario

Stage = Role | Literal["storage"]
"""A request passes through these stages, and the slowest of them sets the cluster's rate."""

SEARCH_REQUESTS = 2 * RUN_REQUESTS
"""A search simulates a slice of a design if the whole would take more requests than this."""
WHOLE_RUN_REQUESTS = 150_000
"""Reported figures come from a run of the whole design, unless that would take more requests than this."""
LOST_HITS_SHARE = 0.1
"""A larger cache is worth trying once this share of the computed tokens had been computed before."""

KEEPS_UP_SHARE = 0.98
OVERLOAD = 3
LEAST_OVERLOAD_REQUESTS = 100
"""A search gives up on a run with that multiple of the requests under way that the SLO allows, plus these."""
_CAUSE_BY_PHASE = {
    "schedule": "the front end and the router's queue",
    "read_wait": "loading cached KV",
    "read": "loading cached KV",
    "prefill_wait": "queueing behind long prompts",
    "prefill": "computing the prompts",
}


class Slice(NamedTuple):
    design: Scenario
    factor: float
    """The whole design has this many times the nodes and the store, and serves that many times the rate."""


class Limit(NamedTuple):
    stage: Stage
    description: str


class Latencies(NamedTuple):
    """Each is the SLO's statistic, after the warm-up."""

    ttft_s: float | None
    tpot_s: float | None


class Trial(NamedTuple):
    scenario: Scenario
    """This is the whole design at the whole rate, even if only a slice was simulated."""
    result: Result
    factor: float = 1
    gave_up: bool = False
    """The cluster fell so far behind that the run was ended early."""

    @property
    def meets_slo(self) -> bool:
        """The SLO must hold after the warm-up, and also over the whole run, which has twice the requests.

        A saturated cluster must keep up too, since buffers can hide its backlog for as long as a run lasts.
        """
        steady = self.result.steady
        if self.gave_up or not (steady and steady.within_slo and self.result.slo.met):
            return False
        rejected_share = self.result.requests.rejected / self.result.requests.submitted
        return not self.result.bottleneck_resource or self.served_share + rejected_share >= KEEPS_UP_SHARE

    @property
    def requests_per_s(self) -> float:
        """The design was asked to serve this rate."""
        return sum(part.requests_per_s or 0 for part in self.scenario.workload.parts)

    @property
    def served_share(self) -> float:
        rates = self.result.throughput if self.gave_up else self.result.steady or self.result.throughput
        return (rates.requests_per_s or 0) * self.factor / self.requests_per_s

    @property
    def ttft_ratio(self) -> float:
        """This is TTFT as a multiple of its limit, in the class where that is highest."""
        return max((latencies_of(each).ttft_s or 0) / each.slo.ttft_s for each in self._judged)

    @property
    def tpot_ratio(self) -> float:
        return max((latencies_of(each).tpot_s or 0) / each.slo.tpot_s for each in self._judged)

    @property
    def hit_rate(self) -> float | None:
        tokens = self.result.tokens
        return tokens["hit"] / tokens["input"] if tokens["input"] else None

    @property
    def loses_hits(self) -> bool:
        tokens = self.result.tokens
        lost_tokens = (self.result.reusable_tokens or 0) - tokens["hit"]
        return lost_tokens > LOST_HITS_SHARE * (tokens["input"] - tokens["hit"])

    @property
    def limit(self) -> Limit:
        """The limit is the saturated resource or, if there is none, the latency that is nearer to the SLO."""
        cluster = self.scenario.cluster
        if self.result.bottleneck_resource:
            resource = RESOURCES[self.result.bottleneck_resource]
            if resource.is_storage or resource.role is None:
                return Limit("storage", resource.description)
            role = resource.role if resource.role in cluster.pools else cluster.prefilling_role
            return Limit(role, resource.description)
        if self.tpot_ratio > self.ttft_ratio:
            return Limit(cluster.decoding_role, "the SLO's limit on TPOT")
        phases_s = self.result.ttft_phases_s
        cause = _CAUSE_BY_PHASE[max(phases_s, key=lambda phase: phases_s[phase] or 0)]
        if self.loses_hits:
            cause = "recomputing what the caches have evicted"
        return Limit(cluster.prefilling_role, f"the SLO's limit on TTFT, through {cause}")

    @property
    def _judged(self) -> list[Result | ClassResult]:
        return [*self.result.classes.values()] or [self.result]


def latencies_of(result: Result | ClassResult) -> Latencies:
    def statistic(distribution: Distribution) -> float | None:
        return distribution.p99 if result.slo.statistic == "p99" else distribution.mean

    measured = result.steady or result
    return Latencies(statistic(measured.ttft_s), statistic(measured.tpot_s))


def run_trial(design: Scenario, demand: Demand, requests_per_s: float, progress: Progress) -> Trial:
    """Find out quickly whether the design meets the SLO: on a slice, and only until it is overloaded."""
    part = slice_of(design, demand, requests_per_s, SEARCH_REQUESTS)
    scenario = demand.on(part.design, requests_per_s / part.factor)
    longest_allowed_s = max(
        slo.ttft_s + slo.tpot_s * sessions.mean_request.output_tokens
        for slo, sessions in zip(scenario.slos, demand.sessions, strict=True)
    )
    most_under_way = OVERLOAD * longest_allowed_s * requests_per_s / part.factor + LEAST_OVERLOAD_REQUESTS
    result = simulate(scenario, progress, most_under_way)
    gave_up = result.requests.submitted < sum(each.paced_requests for each in scenario.workload.parts)
    return Trial(demand.on(design, requests_per_s), result, part.factor, gave_up)


def run_whole(design: Scenario, demand: Demand, requests_per_s: float, progress: Progress) -> Trial:
    """Simulate the scenario that a user will download, so that it gives the same figures again."""
    part = slice_of(design, demand, requests_per_s, WHOLE_RUN_REQUESTS)
    result = simulate(demand.on(part.design, requests_per_s / part.factor), progress)
    return Trial(demand.on(design, requests_per_s), result, part.factor)


def slice_of(design: Scenario, demand: Demand, requests_per_s: float, most_requests: float) -> Slice:
    """Return a smaller copy of the design, with its pools in the same proportions, if that saves time."""
    wanted_factor = requests_per_s * demand.settling_s / most_requests
    if wanted_factor <= 1 or demand.shares_prefixes:
        return Slice(design, 1)
    cluster = design.cluster
    # The design is so many equal units, each with whole instances in every pool.
    units = gcd(*(pool.nodes // node_step(cluster, role) for role, pool in cluster.pools.items()))
    engines = fewest_engines(cluster)
    kept_units = min(units, ceil(max(units / wanted_factor, units * MIN_SLICE_ENGINES / engines)))
    factor = units / kept_units
    nodes = {role: pool.nodes // units * kept_units for role, pool in cluster.pools.items()}
    smaller = with_nodes(design, nodes)
    if store := cluster.store:
        capacity_gb = store.capacity_gb and store.capacity_gb / factor
        sliced = store.model_copy(update={"gb_per_s": store.gb_per_s / factor, "capacity_gb": capacity_gb})
        smaller = with_cluster(smaller, storage=sliced)
    return Slice(smaller, factor)
