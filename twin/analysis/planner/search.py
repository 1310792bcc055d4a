"""The planner searches each kind of hardware on offer, and chooses the deployments to show."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from twin.analysis.planner.effort import share_of_searches
from twin.analysis.planner.evaluation import Evaluation
from twin.analysis.planner.hardware_search import TIE_SHARE, HardwareSearch, best_of, cheapest_then_fastest
from twin.analysis.planner.recommendation import Recommendation
from twin.analysis.planner.verdict import verdict_of
from twin.analysis.progress import Progress, ignore_progress, never_backwards, part_of
from twin.analysis.sizing.costs import describe_prices
from twin.analysis.sizing.demand import Demand
from twin.analysis.sizing.formulas import TurnSample
from twin.analysis.sizing.promise import describe_context_overrun, describe_ranges
from twin.analysis.sizing.stated_rates import stated_rates
from twin.errors import InputError
from twin.simulator.results.notes import assumptions
from twin.specs.prices import HardwareOffer
from twin.specs.sizing import PlannerInput
from twin.workloads.paced.sessions import remembering_sessions


class Shortlist(NamedTuple):
    by_hardware: list[Evaluation]
    by_pools: list[Evaluation]
    front: list[Evaluation]

    @property
    def rows(self) -> list[Evaluation]:
        return list(dict.fromkeys(evaluation for each in self for evaluation in each))


@remembering_sessions()
def plan(goal: PlannerInput, progress: Progress = ignore_progress) -> Recommendation:
    """Search each kind of hardware on offer, and recommend the best deployment of them all."""
    progress = never_backwards(progress)
    demand = _demand_of(goal, part_of(progress, 0, 0))
    searches = _search_for_each_offer(goal, TurnSample(demand))
    if not any(len(search.candidates) for search in searches):
        raise InputError(" ".join(search.explain_failure() for search in searches))

    searched_at = share_of_searches(searches, demand)
    _run_each(searches, part_of(progress, 0, searched_at))
    shortlist = _confirmed_shortlist(goal, demand, searches, part_of(progress, searched_at, 1))
    rows = {evaluation: evaluation.deployment(demand, goal.are_given) for evaluation in shortlist.rows}
    by_hardware = [rows[evaluation] for evaluation in shortlist.by_hardware]
    verdict = verdict_of(goal, by_hardware)
    trials = [evaluation.at_capacity for evaluation in rows]
    defaults = [each for trial in trials for each in assumptions(trial.scenario, trial.result.use.mean)]
    return Recommendation(
        verdict=verdict.text,
        warning=describe_context_overrun(goal.scenario, demand),
        best=by_hardware[0] if by_hardware else None,
        front=[rows[evaluation] for evaluation in shortlist.front],
        by_hardware=by_hardware,
        by_pools=[rows[evaluation] for evaluation in shortlist.by_pools],
        too_close_to_call=verdict.too_close_to_call,
        screened=sum(len(search.candidates) for search in searches),
        simulated=sum(len(search.simulated) for search in searches),
        notes=[
            *(search.explain_failure() for search in searches if search.best() is None),
            *_notes(goal, demand),
        ],
        assumptions=list(dict.fromkeys(defaults)),
    )


def _demand_of(goal: PlannerInput, progress: Progress) -> Demand:
    """Several classes keep the proportions that they have on the scenario's own cluster."""
    scenario = goal.scenario
    if len(scenario.workload.parts) == 1:
        return Demand(scenario)
    return Demand(scenario, [rate.requests_per_s for rate in stated_rates(scenario, progress)])


def _search_for_each_offer(goal: PlannerInput, sample: TurnSample) -> list[HardwareSearch]:
    """Return searches that have rated their candidates, and have simulated none yet."""
    cluster = goal.scenario.cluster
    offers = goal.offers or (HardwareOffer(hardware=cluster.pool(cluster.decoding_role).hardware),)
    return [HardwareSearch(goal, offer, sample) for offer in offers]


def _run_each(searches: list[HardwareSearch], progress: Progress) -> None:
    for done, search in enumerate(searches):
        search.run(part_of(progress, done / len(searches), (done + 1) / len(searches)))


def _confirmed_shortlist(
    goal: PlannerInput, demand: Demand, searches: list[HardwareSearch], progress: Progress
) -> Shortlist:
    """Simulate each row at its own rate. That may lower the rate, and so change which rows are shown."""
    while True:
        shortlist = _shortlist(goal, searches)
        rows = shortlist.rows
        position = next((at for at, row in enumerate(rows) if row.at_rate is None), None)
        if position is None:
            return shortlist
        row = rows[position]
        search = next(search for search in searches if row in search.evaluations)
        if not row.confirm(demand, part_of(progress, position / len(rows), (position + 1) / len(rows))):
            search.evaluations.remove(row)
        if search.best() is None:
            search.simulate_most_promising()


def _shortlist(goal: PlannerInput, searches: list[HardwareSearch]) -> Shortlist:
    ranked = partial(_ranked, goal)
    by_hardware = ranked([search.best() for search in searches])
    by_pools = []
    for is_colocated in True, False:
        alike = [
            [each for each in search.evaluations if each.is_colocated == is_colocated] for search in searches
        ]
        by_pools += ranked([best_of(evaluations, goal.requests_per_s) for evaluations in alike])[:1]
    everything = [evaluation for search in searches for evaluation in search.evaluations]
    front = _pareto_front(everything, by_hardware[0] if by_hardware else None)
    return Shortlist(by_hardware, ranked(list(by_pools)), front)


def _ranked(goal: PlannerInput, evaluations: list[Evaluation | None]) -> list[Evaluation]:
    """Rank deployments by the cost of serving the target, or else by that of a request."""

    def deciding_costs(evaluation: Evaluation) -> tuple[float, float]:
        request_cost = evaluation.hourly_cost / evaluation.requests_per_s
        return (evaluation.hourly_cost if goal.requests_per_s else request_cost), request_cost

    return sorted(filter(None, evaluations), key=deciding_costs)


def _pareto_front(evaluations: list[Evaluation], best: Evaluation | None) -> list[Evaluation]:
    """Return, cheapest first, the deployments that are clearly faster than every cheaper one."""
    front: list[Evaluation] = []
    for evaluation in sorted(evaluations, key=cheapest_then_fastest):
        # The recommended deployment is kept even if it is only just faster.
        share = 1 if evaluation is best else TIE_SHARE
        if not front or share * evaluation.requests_per_s > front[-1].requests_per_s:
            front.append(evaluation)
    return front


def _notes(goal: PlannerInput, demand: Demand) -> Iterator[str]:
    yield (
        f"Each rate leaves {goal.headroom:.0%} of the deployment's capacity unused, as headroom. The "
        "latencies are those at that rate, and the bottleneck is the one at capacity."
    )
    if goal.are_given:
        yield describe_prices(goal)
    yield f"Every row serves the same requests. {demand.describe()}"
    yield f"Every deployment has memory for the longest request, of {demand.longest_tokens:,} tokens."
    yield describe_ranges(goal.scenario, demand)
    if goal.are_given and goal.dram_gb_month is None:
        yield "DRAM has no price, so a larger cache or buffer adds nothing to the cost."
    if goal.scenario.faults:
        yield "The scenario's faults are left out, since they name nodes that a plan replaces."
    yield from demand.notes
    yield from goal.scenario.cluster.model.warnings_with(goal.scenario.cluster.kv_dtype)
