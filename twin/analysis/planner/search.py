"""The planner's search rates every candidate in closed form, and simulates the most promising.

The closed form overstates what a cluster serves, so each simulation also corrects similar candidates.
"""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.analysis.planner.candidates import Candidates
from twin.analysis.planner.evaluation import evaluate
from twin.analysis.planner.recommendation import Deployment, Recommendation
from twin.analysis.planner.starting_scenario import starting_scenario
from twin.cost.throughput import Floats
from twin.errors import InputError
from twin.specs.prices import HardwareOffer
from twin.specs.scenario import Scenario
from twin.specs.sizing import MAX_GPUS, PlannerInput
from twin.specs.topology import lay_out
from twin.specs.traffic import MeanRequest
from twin.units import counted, per_second
from twin.workloads.load import mean_request
from twin.workloads.summary import as_generated

USUAL_SIMULATIONS = 10
"""The search for the best deployment stops after this many, if it has found one that meets the goal."""
MAX_SIMULATIONS = 20
SMALLER_SIZES = (0.75, 0.5, 0.25)
"""One more candidate is simulated at each of these shares of the best one's GPUs, for the Pareto front."""
PROMISING_SHARE = 0.95
"""A candidate is simulated if it promises this share of the best rate, since a correction can overshoot."""
TIE_SHARE = 0.98
"""A deployment that serves this share of another's rate counts as equally fast."""
CLOSE_CALL = 0.15
"""Costs closer than this cannot be ranked, since it is about the twin's error between two kinds of GPU."""

FIRST_GPU_BUDGET = 128
BUDGET_HEADROOM = 2
"""With no budget given, the budget is doubled until a candidate promises this multiple of the target."""
MISSES_BEFORE_MARGIN = 2
MARGIN_PER_MISS = 1.1
"""While candidates keep missing the target, each must promise this much more than the last one had to."""
COST_TOLERANCE = 1e-9


class Verdict(NamedTuple):
    text: str
    too_close_to_call: bool = False


def plan(goal: PlannerInput, progress: Callable[[float], None] = lambda share: None) -> Recommendation:
    """Search each kind of hardware on offer, and recommend the best deployment of them all."""
    start = starting_scenario(goal.scenario)
    generated = as_generated(start.scenario)
    goal = goal.model_copy(update={"scenario": generated.scenario})
    searches = _search_each_offer(goal, generated.longest_tokens, progress)
    failures = [search.explain_failure() for search in searches if search.best() is None]
    if not any(len(search.candidates) for search in searches):
        raise InputError(" ".join(failures))

    winners = _ranked_winners(goal, searches)
    best = winners[0] if winners else None
    verdict = _verdict(goal, winners)
    deployments = [deployment for search in searches for deployment in search.deployments]
    warnings = [warning for search in searches for warning in search.warnings]
    return Recommendation(
        verdict=verdict.text,
        best=best,
        front=_pareto_front(deployments, best),
        by_hardware=winners,
        too_close_to_call=verdict.too_close_to_call,
        screened=sum(len(search.candidates) for search in searches),
        simulated=sum(len(search.simulated) for search in searches),
        notes=[
            *start.notes,
            f"Each rate leaves {goal.headroom:.0%} of the deployment's capacity unused, as headroom.",
            f"Every deployment has memory for the longest request, of {generated.longest_tokens:,} tokens.",
            *generated.notes,
            *failures,
            *dict.fromkeys(warnings),
        ],
        assumptions=list(dict.fromkeys(each for search in searches for each in search.assumptions)),
    )


class HardwareSearch:
    """The search over the candidates of one kind of hardware.

    With a target rate, it looks for the cheapest deployment that meets the target. With only a budget of
    GPUs, it looks for the fastest.
    """

    def __init__(
        self,
        goal: PlannerInput,
        offer: HardwareOffer,
        demand: MeanRequest,
        longest_tokens: int,
        progress: Callable[[float], None],
    ) -> None:
        self._goal = goal
        self._offer = offer
        self._demand = demand
        self._longest_tokens = longest_tokens
        self._progress = progress
        self._needed_capacity = self._with_headroom(goal.requests_per_s or 0)
        self._max_gpus = goal.gpus or FIRST_GPU_BUDGET
        self.candidates = self._list_candidates()
        if goal.gpus is None:
            self._widen_budget()
        self.simulated: set[int] = set()
        self.deployments: list[Deployment] = []
        self.warnings: list[str] = []
        self.assumptions: list[str] = []

    def run(self) -> None:
        self._simulate_most_promising()
        self._simulate_smaller_sizes()

    def best(self) -> Deployment | None:
        """Return the cheapest deployment that meets the target. With none, it must tie for the fastest."""
        needed = self._goal.requests_per_s or TIE_SHARE * self._fastest_simulated_rate()
        fast_enough = [deployment for deployment in self.deployments if deployment.requests_per_s >= needed]
        return min(fast_enough, key=_cheapest_then_fastest, default=None)

    def explain_failure(self) -> str:
        subject = f"{self._offer.hardware.preset or 'custom'}: no deployment of up to {self._max_gpus:,} GPUs"
        if not len(self.candidates):
            return (
                f"{subject} holds the model and a request of {self._longest_tokens:,} tokens, in a precision "
                "that the GPU has, and serves even one request within the SLO. Allow more GPUs, "
                "offer other hardware, or relax the SLO."
            )
        load = "the target rate" if self._goal.requests_per_s else "any load"
        return f"{subject} was found to serve {load} within the SLO."

    def _list_candidates(self) -> Candidates:
        return Candidates(self._goal, self._offer, self._demand, self._longest_tokens, self._max_gpus)

    def _widen_budget(self) -> None:
        wanted = BUDGET_HEADROOM * self._needed_capacity
        while self._max_gpus < MAX_GPUS and self.candidates.requests_per_s.max(initial=0) < wanted:
            self._max_gpus *= 2
            self.candidates = self._list_candidates()

    def _simulate_most_promising(self) -> None:
        for attempt in range(MAX_SIMULATIONS):
            if attempt >= USUAL_SIMULATIONS and self.best():
                return
            index = self._next_for_target(attempt) if self._goal.requests_per_s else self._next_for_budget()
            if index is None:
                return
            self._simulate(index)

    def _simulate_smaller_sizes(self) -> None:
        best = self.best()
        if best is None:
            return
        for share in SMALLER_SIZES:
            index = self._fastest_untried(ceil(share * best.gpus))
            if index is not None:
                self._simulate(index)

    def _next_for_budget(self) -> int | None:
        """Return the fastest untried candidate, if it might match the fastest that has been simulated."""
        index = self._fastest_untried(self._max_gpus)
        if index is None:
            return None
        capacity_to_match = self._with_headroom(self._fastest_simulated_rate())
        if self.candidates.requests_per_s[index] > PROMISING_SHARE * capacity_to_match:
            return index
        return None

    def _next_for_target(self, attempt: int) -> int | None:
        """Return the cheapest untried candidate that promises the target for less than the best so far."""
        candidates = self.candidates
        best = self.best()
        eligible = self._untried()
        if best is None:
            margin = MARGIN_PER_MISS ** max(0, attempt - MISSES_BEFORE_MARGIN)
            eligible &= candidates.requests_per_s >= margin * self._needed_capacity
        else:
            eligible &= candidates.requests_per_s >= self._needed_capacity
            eligible &= candidates.hourly_cost < best.hourly_cost - COST_TOLERANCE

        if not eligible.any() and not self.deployments:
            return self._fastest_untried(self._max_gpus)  # Show how near the budget comes to the target.
        ranking = [candidates.hourly_cost, -candidates.requests_per_s, -candidates.second_slowest_stage_rate]
        return _first_by(ranking, eligible)

    def _fastest_untried(self, max_gpus: int) -> int | None:
        candidates = self.candidates
        eligible = self._untried() & (candidates.gpus <= max_gpus) & (candidates.requests_per_s > 0)
        ranking = [-candidates.requests_per_s, candidates.hourly_cost, -candidates.second_slowest_stage_rate]
        return _first_by(ranking, eligible)

    def _untried(self) -> NDArray[np.bool_]:
        untried = np.ones(len(self.candidates), dtype=np.bool_)
        untried[list(self.simulated)] = False
        return untried

    def _fastest_simulated_rate(self) -> float:
        return max((deployment.requests_per_s for deployment in self.deployments), default=0)

    def _with_headroom(self, requests_per_s: float) -> float:
        """Return the capacity that serves this rate and still leaves the goal's headroom."""
        return requests_per_s / (1 - self._goal.headroom)

    def _simulate(self, index: int) -> None:
        candidates = self.candidates
        evaluation = evaluate(
            candidates.scenario(index),
            self._demand,
            gpus=int(candidates.gpus[index]),
            cost_per_hour=float(candidates.hourly_cost[index]) if self._offer.gpu_hour else None,
            headroom=self._goal.headroom,
            progress=self._report_progress,
        )
        self.simulated.add(index)
        candidates.correct(index, evaluation.requests_per_s, evaluation.limiting_stage)
        if evaluation.deployment:
            self.deployments.append(evaluation.deployment)
            self.assumptions += evaluation.assumptions
        if not self.warnings:
            self.warnings = evaluation.warnings

    def _report_progress(self, share_of_simulation: float) -> None:
        expected = USUAL_SIMULATIONS + len(SMALLER_SIZES)
        self._progress(min(1, (len(self.simulated) + share_of_simulation) / expected))


def _search_each_offer(
    goal: PlannerInput, longest_tokens: int, progress: Callable[[float], None]
) -> list[HardwareSearch]:
    offers = goal.offers or (HardwareOffer(hardware=goal.scenario.cluster.pool("decode").hardware),)
    demand = mean_request(goal.scenario)

    def report_progress(offers_done: int, share_of_offer: float) -> None:
        progress((offers_done + share_of_offer) / len(offers))

    searches = []
    for offers_done, offer in enumerate(offers):
        search = HardwareSearch(goal, offer, demand, longest_tokens, partial(report_progress, offers_done))
        search.run()
        searches.append(search)
    return searches


def _first_by(ranking: list[Floats], eligible: NDArray[np.bool_]) -> int | None:
    """Return the eligible index with the lowest value in the first column. Later columns break ties."""
    indices = np.flatnonzero(eligible)
    if not indices.size:
        return None
    # NumPy's lexsort takes the most significant column last.
    order = np.lexsort([column[indices] for column in reversed(ranking)])
    return int(indices[order[0]])


def _cheapest_then_fastest(deployment: Deployment) -> tuple[float, float]:
    return deployment.hourly_cost, -deployment.requests_per_s


def _ranked_winners(goal: PlannerInput, searches: list[HardwareSearch]) -> list[Deployment]:
    """Return the best deployment of each kind of hardware, the best of them first."""
    bests = [search.best() for search in searches]
    winners = [deployment for deployment in bests if deployment]
    return sorted(winners, key=lambda deployment: (_deciding_cost(goal, deployment), deployment.token_cost))


def _deciding_cost(goal: PlannerInput, deployment: Deployment) -> float:
    """Return what kinds of hardware are compared on: the cost of serving the target, or else of a token."""
    return deployment.hourly_cost if goal.requests_per_s else deployment.token_cost


def _pareto_front(deployments: list[Deployment], best: Deployment | None) -> list[Deployment]:
    """Return, cheapest first, the deployments that are clearly faster than every cheaper one."""
    front: list[Deployment] = []
    for deployment in sorted(deployments, key=_cheapest_then_fastest):
        # The recommended deployment is kept even if it is only just faster.
        share = 1 if deployment is best else TIE_SHARE
        if not front or share * deployment.requests_per_s > front[-1].requests_per_s:
            front.append(deployment)
    return front


def _describe_pools(deployment: Deployment) -> str:
    """Return a phrase for each pool, such as `decode on 1 node (4 instances of TP2 DP1 EP1)`."""
    topology = lay_out(Scenario.model_validate(deployment.scenario).cluster)
    phrases = []
    for role, layout in deployment.sides.items():
        instances = [instance for instance in topology.instances if instance.role == role]
        phrases.append(
            f"{role} on {counted(layout.nodes, 'node')} "
            f"({counted(len(instances), 'instance')} of {layout.parallelism})"
        )
    return " and ".join(phrases)


def _verdict(goal: PlannerInput, winners: list[Deployment]) -> Verdict:
    if not winners:
        return Verdict("The planner found no deployment that meets the goal within the SLO.")
    best, *others = winners
    summary = (
        f"{best.gpus} GPUs of {best.hardware} serve {per_second(best.requests_per_s)} requests a second, "
        f"with {_describe_pools(best)}."
    )
    if not others:
        return Verdict(summary)

    runner_up = others[0]
    extra = _deciding_cost(goal, runner_up) / _deciding_cost(goal, best) - 1
    more = f"costs {extra:.0%} more" if best.cost_per_hour else f"takes {extra:.0%} more GPU time"
    measure = "for the target rate" if goal.requests_per_s else "per output token"
    comparison = f"{summary} The next best hardware, {runner_up.hardware}, {more} {measure}"
    if extra < CLOSE_CALL:
        return Verdict(f"{comparison}, which is too close to call.", too_close_to_call=True)
    return Verdict(f"{comparison}.")
