"""The demand that today's fleet and every option must serve."""

from typing import NamedTuple

from twin.analysis.progress import Progress
from twin.analysis.sizing.demand import Demand, class_sessions, typed_rate
from twin.analysis.sizing.formulas import TurnSample, design_rate
from twin.analysis.sizing.highest_rate import RateSearch
from twin.analysis.sizing.stated_rates import stated_rates, states_its_rate
from twin.analysis.sizing.trial import run_whole
from twin.errors import InputError
from twin.specs.advice import AdviceInput
from twin.units import per_second

FIRST_RATE = 1
"""The search for today's capacity starts here if the formulas give no rate."""

MAX_BACK_OFFS = 3
BACK_OFF = 0.85


class DemandRate(NamedTuple):
    demand: Demand
    requests_per_s: float
    source: str
    is_todays_capacity: bool = False
    """Today's fleet is then the right size by definition."""

    def describe(self) -> str:
        return f"The demand is {per_second(self.requests_per_s)} requests a second, {self.source}."


def demand_rate_of(goal: AdviceInput, progress: Progress) -> DemandRate:
    scenario = goal.scenario
    workload = scenario.workload
    if len(workload.parts) > 1:
        return _rate_of_classes(goal, progress)
    demand = Demand(scenario)
    if goal.requests_per_s:
        return DemandRate(demand, goal.requests_per_s, _source_of_set_rate(goal))
    if not states_its_rate(workload.parts[0], class_sessions(scenario)[0]):
        return _todays_capacity(goal, demand, progress)
    [stated] = stated_rates(scenario, progress)
    return DemandRate(demand, stated.requests_per_s, f"which is {stated.source}")


def _source_of_set_rate(goal: AdviceInput) -> str:
    return "which the cluster has just been serving" if goal.rate_is_measured else "as given"


def _rate_of_classes(goal: AdviceInput, progress: Progress) -> DemandRate:
    stated = stated_rates(goal.scenario, progress)
    rates = [each.requests_per_s for each in stated]
    parts = "; ".join(
        f"{per_second(rate.requests_per_s)} for {each.name}, which is {rate.source}"
        for each, rate in zip(goal.scenario.workload.classes, stated, strict=True)
    )
    demand = Demand(goal.scenario, rates)
    if goal.requests_per_s:
        return DemandRate(
            demand,
            goal.requests_per_s,
            f"{_source_of_set_rate(goal)}, and is shared in these proportions: {parts}",
        )
    return DemandRate(demand, sum(rates), f"in all: {parts}")


def _todays_capacity(goal: AdviceInput, demand: Demand, progress: Progress) -> DemandRate:
    search = RateSearch(goal.scenario, demand, progress)
    search.run(design_rate(goal.scenario, TurnSample(demand)) or FIRST_RATE)
    if not search.requests_per_s:
        raise InputError(
            "the trace has no timestamps, and today's fleet meets the SLO at no rate, so the demand is "
            f"unknown; the limit is {search.limiting_trial.limit.description}; give the demand in requests "
            "a second, or relax the SLO"
        )
    rate = typed_rate(search.requests_per_s * (1 - goal.headroom))
    # Where TTFT is near its limit at any load, a lighter run can miss the SLO that a heavier one met.
    for _ in range(MAX_BACK_OFFS):
        if run_whole(goal.scenario, demand, rate, lambda share: progress(1)).meets_slo:
            break
        rate = typed_rate(BACK_OFF * rate)
    else:
        rate = search.requests_per_s
    source = (
        "which is what today's fleet can serve within the SLO, less the headroom. The trace has no "
        "timestamps to say otherwise, so give the real demand if you know it"
    )
    return DemandRate(demand, rate, source, is_todays_capacity=True)
