"""The search on one kind of hardware, which rates every candidate in closed form and simulates the best.

The closed form overstates what a cluster serves, so each simulation also corrects similar candidates.
"""

from collections.abc import Iterable
from math import ceil

import numpy as np
from numpy.typing import NDArray

from twin.analysis.planner.candidates import Candidates
from twin.analysis.planner.evaluation import Evaluation, search_capacity
from twin.analysis.planner.variants import buffer_sizes_gb
from twin.analysis.progress import Progress, ignore_progress
from twin.analysis.sizing.demand import typed_rate
from twin.analysis.sizing.formulas import TurnSample
from twin.cost.throughput import Floats
from twin.specs.prices import HardwareOffer
from twin.specs.sizing import MAX_GPUS, PlannerInput

Mask = NDArray[np.bool_]

USUAL_SIMULATIONS = 10
"""The search for the best deployment stops after this many, if it has found one that meets the goal."""
MAX_SIMULATIONS = 20
SMALLER_SIZES = (0.75, 0.5, 0.25)
"""One more candidate is simulated at each of these shares of the best one's GPUs, for the Pareto front."""
USUAL_CANDIDATES = USUAL_SIMULATIONS + len(SMALLER_SIZES)
OTHER_POOLS_SIMULATIONS = 2
"""Colocated and disaggregated pools each get this many, if they need them to show one deployment."""
PROMISING_SHARE = 0.95
"""A candidate is simulated if it promises this share of the best rate, since a correction can overshoot."""
LOSER_SHARE = 0.9
"""A candidate that misses the SLO at the best rate so far is taken to serve at most this share of it."""
TIE_SHARE = 0.98
"""A deployment that serves this share of another's rate counts as equally fast."""

FIRST_GPU_BUDGET = 128
BUDGET_HEADROOM = 2
"""With no budget given, the budget is doubled until a candidate promises this multiple of the target."""
MISSES_BEFORE_MARGIN = 2
MARGIN_PER_MISS = 1.1
"""While candidates keep missing the target, each must promise this much more than the last one had to."""
COST_TOLERANCE = 1e-9


def best_of(evaluations: Iterable[Evaluation], target_requests_per_s: float | None) -> Evaluation | None:
    """Return the cheapest deployment that meets the target. With none, it must tie for the fastest."""
    evaluations = list(evaluations)
    needed = target_requests_per_s or TIE_SHARE * _fastest_rate(evaluations)
    fast_enough = [each for each in evaluations if each.requests_per_s >= needed]
    return min(fast_enough, key=cheapest_then_fastest, default=None)


def cheapest_then_fastest(evaluation: Evaluation) -> tuple[float, float]:
    return evaluation.hourly_cost, -evaluation.requests_per_s


class HardwareSearch:
    """With a target rate, this looks for the cheapest deployment that meets it, and otherwise the fastest."""

    def __init__(self, goal: PlannerInput, offer: HardwareOffer, sample: TurnSample) -> None:
        self._goal = goal
        self._offer = offer
        self._sample = sample
        self._progress: Progress = ignore_progress
        self._needed_capacity = self._with_headroom(goal.requests_per_s or 0)
        self._max_gpus = goal.gpus or FIRST_GPU_BUDGET
        self.candidates = Candidates(goal, offer, sample, self._max_gpus)
        if goal.gpus is None:
            self._widen_budget()
        self.simulated: set[int] = set()
        self.evaluations: list[Evaluation] = []

    @property
    def expected_requests_per_s(self) -> float:
        """The formulas expect the best deployment to serve this rate, which is 0 if there is no candidate."""
        fastest = float(self.candidates.requests_per_s.max(initial=0))
        return min(fastest, self._needed_capacity) if self._needed_capacity else fastest

    def run(self, progress: Progress) -> None:
        self._progress = progress
        self.simulate_most_promising()
        self._simulate_other_pools()
        self._simulate_smaller_sizes()

    def best(self) -> Evaluation | None:
        return best_of(self.evaluations, self._goal.requests_per_s)

    def explain_failure(self) -> str:
        subject = f"{self._offer.hardware.preset or 'custom'}: no deployment of up to {self._max_gpus:,} GPUs"
        fewest_nodes = 1 if self._goal.policies_for("colocated") else 2
        fewest_gpus = fewest_nodes * self._offer.hardware.gpus
        if self._max_gpus < fewest_gpus:
            needs = "whole nodes" if fewest_nodes == 1 else "a prefill node and a decode node"
            return f"{subject} exists, since it needs {needs}. Allow at least {fewest_gpus} GPUs."
        if not len(self.candidates):
            return (
                f"{subject} holds the model and a request of {self._sample.demand.longest_tokens:,} "
                "tokens, in a precision that the GPU has, and serves even one request within the SLO. "
                "Allow more GPUs, offer other hardware, or relax the SLO."
            )
        load = "the target rate" if self._goal.requests_per_s else "any load"
        return f"{subject} was found to serve {load} within the SLO."

    def simulate_most_promising(self) -> None:
        while len(self.simulated) < (USUAL_SIMULATIONS if self.best() else MAX_SIMULATIONS):
            index = self._next_among(self._untried(), self.evaluations, attempt=len(self.simulated))
            if index is None:
                return
            # With only a budget, a candidate that is slower than the fastest so far needs no whole search.
            fastest_capacity = self._with_headroom(_fastest_rate(self.evaluations))
            self._simulate(index, 0 if self._goal.requests_per_s else TIE_SHARE * fastest_capacity)

    def _widen_budget(self) -> None:
        wanted = BUDGET_HEADROOM * self._needed_capacity
        while self._max_gpus < MAX_GPUS and self.candidates.requests_per_s.max(initial=0) < wanted:
            self._max_gpus *= 2
            self.candidates = Candidates(self._goal, self._offer, self._sample, self._max_gpus)

    def _simulate_other_pools(self) -> None:
        """Find a colocated and a disaggregated deployment, so that the losing kind can be seen to lose."""
        for is_colocated in True, False:
            for _ in range(OTHER_POOLS_SIMULATIONS):
                alike = [each for each in self.evaluations if each.is_colocated == is_colocated]
                if best_of(alike, self._goal.requests_per_s):
                    break
                eligible = self._untried() & (self.candidates.is_colocated == is_colocated)
                index = self._next_among(eligible, alike, attempt=0)
                if index is not None:
                    self._simulate(index)

    def _simulate_smaller_sizes(self) -> None:
        best = self.best()
        if best is None:
            return
        for share in SMALLER_SIZES:
            index = self._fastest(self._untried() & (self.candidates.gpus <= ceil(share * best.gpus)))
            if index is not None:
                self._simulate(index)

    def _next_among(self, eligible: Mask, rivals: list[Evaluation], attempt: int) -> int | None:
        if self._goal.requests_per_s:
            return self._next_for_target(eligible, rivals, attempt)
        # With only a budget, it is the fastest candidate, if that might match the fastest of the rivals.
        capacity_to_match = self._with_headroom(_fastest_rate(rivals))
        return self._fastest(
            eligible & (self.candidates.requests_per_s > PROMISING_SHARE * capacity_to_match)
        )

    def _next_for_target(self, eligible: Mask, rivals: list[Evaluation], attempt: int) -> int | None:
        """Return the cheapest candidate that promises the target for less than the best of the rivals."""
        candidates = self.candidates
        best = best_of(rivals, self._goal.requests_per_s)
        if best is None:
            margin = MARGIN_PER_MISS ** max(0, attempt - MISSES_BEFORE_MARGIN)
            promising = candidates.requests_per_s >= margin * self._needed_capacity
        else:
            promising = candidates.requests_per_s >= self._needed_capacity
            promising &= candidates.hourly_cost < best.hourly_cost - COST_TOLERANCE

        if not (eligible & promising).any() and not self.evaluations:
            return self._fastest(eligible)  # Show how near the budget comes to the target.
        return _first_by(
            [candidates.hourly_cost, -candidates.requests_per_s, *self._tie_breaks()], eligible & promising
        )

    def _fastest(self, eligible: Mask) -> int | None:
        candidates = self.candidates
        ranking = [-candidates.requests_per_s, candidates.hourly_cost, *self._tie_breaks()]
        return _first_by(ranking, eligible & (candidates.requests_per_s > 0))

    def _tie_breaks(self) -> list[Floats]:
        return [-self.candidates.second_slowest_stage_rate, self.candidates.dram_gb]

    def _untried(self) -> Mask:
        untried = np.ones(len(self.candidates), dtype=np.bool_)
        untried[list(self.simulated)] = False
        return untried

    def _with_headroom(self, requests_per_s: float) -> float:
        """Return the capacity that serves this rate and still leaves the goal's headroom."""
        return requests_per_s / (1 - self._goal.headroom)

    def _simulate(self, index: int, capacity_to_match: float = 0) -> None:
        candidates = self.candidates
        demand = self._sample.demand
        search = search_capacity(
            candidates.design(index),
            demand,
            first_rate=capacity_to_match or float(candidates.requests_per_s[index]),
            buffer_sizes_gb=buffer_sizes_gb(self._goal, self._offer.hardware),
            progress=self._report_progress,
            least_rate=capacity_to_match,
        )
        self.simulated.add(index)
        trial = search.limiting_trial
        limit = trial.limit
        capacity = search.requests_per_s or capacity_to_match * min(trial.served_share, LOSER_SHARE)
        candidates.correct(index, capacity, limit.stage, trial.loses_hits)
        if search.highest_met:
            evaluation = Evaluation(
                at_capacity=search.highest_met,
                bottleneck=limit.description,
                gpus=int(candidates.gpus[index]),
                hardware_cost=float(candidates.hardware_cost[index]),
                requests_per_s=typed_rate(search.requests_per_s * (1 - self._goal.headroom)),
            )
            evaluation.price(demand, self._goal)
            self.evaluations.append(evaluation)

    def _report_progress(self, share_of_simulation: float) -> None:
        self._progress(min(1, (len(self.simulated) + share_of_simulation) / USUAL_CANDIDATES))


def _fastest_rate(evaluations: list[Evaluation]) -> float:
    return max((evaluation.requests_per_s for evaluation in evaluations), default=0)


def _first_by(ranking: list[Floats], eligible: Mask) -> int | None:
    """Return the eligible index with the lowest value in the first column. Later columns break ties."""
    indices = np.flatnonzero(eligible)
    if not indices.size:
        return None
    # NumPy's lexsort takes the most significant column last.
    order = np.lexsort([column[indices] for column in reversed(ranking)])
    return int(indices[order[0]])
