"""This turns a design into a fleet: the fewest nodes that leave the headroom, simulated at the demand."""

from math import ceil, inf

from twin.analysis.advice.changes import DoesNotApply
from twin.analysis.advice.demand_rate import DemandRate
from twin.analysis.advice.fleets import Fleet
from twin.analysis.advice.layouts import LayoutChooser
from twin.analysis.advice.node_search import NodeSearch, Sized, grown
from twin.analysis.advice.options import TODAY
from twin.analysis.progress import Progress
from twin.analysis.sizing.costs import monthly_costs, needed_store_gb
from twin.analysis.sizing.demand import typed_rate
from twin.analysis.sizing.design import gpus_of, instances_of, nodes_of, with_cluster, with_nodes
from twin.analysis.sizing.formulas import TurnSample
from twin.analysis.sizing.trial import Trial, run_trial, run_whole
from twin.cost.memory import MemoryLimits
from twin.specs.advice import AdviceInput
from twin.specs.scenario import Scenario

MAX_REGROWTHS = 3
OTHER_SAMPLES = 4
STORE_BANDWIDTH_MARGIN = 3
"""A new store gets this multiple of its mean traffic, since reads come in bursts."""
LEAST_STORE_NODES = 4
"""A new store can feed the storage NICs of at least this many nodes at once."""


class FleetSizer:
    def __init__(self, goal: AdviceInput, rate: DemandRate, progress: Progress) -> None:
        """`progress` is told the share of each run in turn."""
        self._goal = goal
        self._rate = rate
        self._demand = rate.demand
        self._progress = progress
        self._sizing_rate = typed_rate(rate.requests_per_s / (1 - goal.headroom))
        self.today = with_nodes(goal.scenario, nodes_of(goal.scenario.cluster))
        """Today's layouts are spelled out here, so that they stay the same on more or fewer nodes."""

        sample = TurnSample(rate.demand)
        # An option need not hold a request that today's fleet turns away.
        todays_tokens = MemoryLimits(self.today.cluster, self.today.policy).safe_tokens
        longest_tokens = int(min(rate.demand.longest_tokens, todays_tokens))
        self.layouts = LayoutChooser(sample, self._sizing_rate, longest_tokens)
        self._search = NodeSearch(sample, self._sizing_rate, self._run_with_headroom, self.cost_of)

    def cost_of(self, design: Scenario) -> float:
        return monthly_costs(design, self._demand, self._rate.requests_per_s, self._goal).deciding

    def measure_today(self) -> Fleet:
        at_demand = self._run_at_demand(self.today)
        heavier = self._run_with_headroom(self.today) if at_demand.meets_slo else at_demand
        sized = Sized(met=heavier if heavier.meets_slo else None, missed=heavier)
        if self._rate.is_todays_capacity:
            self._search.learn_from(sized)
        return Fleet(TODAY, "Today", at_demand, sized)

    def cheapest(
        self, name: str, title: str, designs: list[Scenario], like: Fleet | None, cost_to_beat: float = inf
    ) -> Fleet:
        """Size each design, and return the cheapest. A later one is tried only at sizes that would beat it.

        A design with the same instances as `like` starts from that fleet's size.
        """
        best = None
        failure = "No layout holds the longest request and can meet the SLO."
        for design in map(self._with_store_size, designs):
            is_like_today = instances_of(design.cluster) == instances_of(self.today.cluster)
            if not (is_like_today or self.layouts.holds_requests(design)):
                continue
            most_nodes = None
            if like and instances_of(like.design.cluster) == instances_of(design.cluster):
                most_nodes = nodes_of(like.design.cluster)
            sized = self._search.fewest_nodes(design, cost_to_beat, most_nodes)
            if sized.met:
                best = sized
                cost_to_beat = self.cost_of(sized.met.scenario)
            elif sized.missed:
                failure = _describe_failure(sized.missed)
        if best is None or best.met is None:
            raise DoesNotApply(failure)
        return Fleet(name, title, self._confirmed(self._with_store_bandwidth(best.met)), best)

    def as_large_as(self, other: Fleet, name: str, title: str, design: Scenario) -> Fleet:
        """Return the design on the other fleet's nodes, for a change that is known to save none of them."""
        same_size = with_nodes(self._with_store_size(design), nodes_of(other.design.cluster))
        return Fleet(name, title, self._confirmed(same_size), other.sized)

    def on_the_same_nodes(self, fleet: Fleet, title: str, design: Scenario) -> Fleet | None:
        """Return the design on the fleet's nodes, if it leaves the headroom there too."""
        same_size = with_nodes(self._with_store_size(design), nodes_of(fleet.design.cluster))
        with_headroom = self._run_with_headroom(same_size)
        if not with_headroom.meets_slo:
            return None
        at_demand = self._run_at_demand(self._with_store_bandwidth(with_headroom))
        sized = Sized(with_headroom, fleet.sized.missed)
        return Fleet(fleet.name, title, at_demand, sized) if at_demand.meets_slo else None

    def checked_on_other_samples(self, fleet: Fleet) -> Fleet:
        """Return the fleet with its runs on other samples. If one misses the SLO, return a larger fleet."""
        own_seed = fleet.design.seed
        samples = []
        for seed in range(own_seed + 1, own_seed + 1 + OTHER_SAMPLES):
            sample = self._run_at_demand(fleet.design.model_copy(update={"seed": seed}))
            samples.append(sample)
            larger = None if sample.meets_slo or fleet.regrowths >= MAX_REGROWTHS else grown(sample)
            trial = self._run_at_demand(larger.model_copy(update={"seed": own_seed})) if larger else None
            if trial and trial.meets_slo:
                return fleet._replace(at_demand=trial, regrowths=fleet.regrowths + 1)
        return fleet._replace(other_samples=tuple(samples))

    def _with_store_size(self, design: Scenario) -> Scenario:
        store = design.cluster.store
        if store is None or self.today.cluster.store:
            return design
        capacity_gb = needed_store_gb(design, self._demand, self._rate.requests_per_s)
        return with_cluster(design, storage=store.model_copy(update={"capacity_gb": capacity_gb}))

    def _with_store_bandwidth(self, trial: Trial) -> Scenario:
        """Give a store that today's fleet lacks only the bandwidth that the trial shows it to need."""
        design = trial.scenario
        store = design.cluster.store
        if store is None or self.today.cluster.store:
            return design
        result = trial.result
        moved_gb = (sum(result.read_bytes.values()) + result.write_bytes) / 1e9
        mean_gb_per_s = moved_gb / result.requests.submitted * self._sizing_rate
        node_gb_per_s = design.cluster.pool(design.cluster.prefilling_role).hardware.storage_bytes_per_s / 1e9
        gb_per_s = ceil(max(LEAST_STORE_NODES * node_gb_per_s, STORE_BANDWIDTH_MARGIN * mean_gb_per_s))
        return with_cluster(design, storage=store.model_copy(update={"gb_per_s": gb_per_s}))

    def _confirmed(self, design: Scenario) -> Trial:
        """Run the whole design at the demand, with more nodes if that misses the SLO after all."""
        trial = self._run_at_demand(design)
        for _ in range(MAX_REGROWTHS):
            larger = None if trial.meets_slo else grown(trial)
            if larger is None:
                break
            trial = self._run_at_demand(larger)
        if not trial.meets_slo:
            raise DoesNotApply(_describe_failure(trial))
        return trial

    def _run_with_headroom(self, design: Scenario) -> Trial:
        return run_trial(design, self._demand, self._sizing_rate, self._progress)

    def _run_at_demand(self, design: Scenario) -> Trial:
        return run_whole(design, self._demand, self._rate.requests_per_s, self._progress)


def _describe_failure(missed: Trial) -> str:
    gpus = gpus_of(missed.scenario.cluster)
    return f"It misses the SLO even on {gpus:,} GPUs, held back by {missed.limit.description}."
