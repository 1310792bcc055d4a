"""Which option to take, and the one sentence that says so."""

from math import inf

from twin.analysis.advice.changes import RESIZE
from twin.analysis.advice.options import TODAY, Option
from twin.analysis.sizing.costs import ITEM_NAMES, CostItem
from twin.units import listed, number, uncapitalised

LEAST_SAVING = 0.05
"""A change is worth more effort only if it saves this share of the cost."""
NO_CHANGE_HELPS = (
    "No change that can be deployed meets the SLO at this demand, so relax the SLO or offer other GPUs"
)
CHANGE_NOTHING = (
    f"Change nothing: today's fleet meets the SLO, and no change saves {LEAST_SAVING:.0%} of its cost"
)


def choose(options: list[Option]) -> Option | None:
    """Return the option that takes the least effort, among those that cost about as little as any."""
    usable = [option for option in options if option.meets_slo and option.is_deployable]
    least_cost = min(map(_cost_of, usable), default=0)
    return next((option for option in usable if (1 - LEAST_SAVING) * _cost_of(option) <= least_cost), None)


def verdict_of(options: list[Option], recommended: Option | None, dualpath_helps: bool | None) -> str:
    if recommended is None:
        clauses = [NO_CHANGE_HELPS]
    elif recommended.name == TODAY:
        clauses = [CHANGE_NOTHING]
    else:
        clauses = [_recommendation(options[0], recommended)]

    cheapest = min((option for option in options if option.meets_slo), key=_cost_of, default=None)
    cost_to_beat = (1 - LEAST_SAVING) * _cost_of(recommended) if recommended else inf
    if cheapest and _cost_of(cheapest) < cost_to_beat:
        change = uncapitalised(cheapest.title)
        clauses.append(f"to {change} would take {cheapest.gpus:,} GPUs, but real engines cannot run that yet")
    elif dualpath_helps is False and not (recommended and recommended.uses_dualpath):
        # An option with DualPath may beat today's design through what comes with it, such as the store.
        todays_design = next((option for option in options if option.name == RESIZE), options[0])
        cost_of_today = max(_cost_of(todays_design), _cost_of(options[0]))
        beats_today = any(option.uses_dualpath and _cost_of(option) < cost_of_today for option in options)
        clauses.append("DualPath will not help you" + (" beyond that" if beats_today and recommended else ""))
    return "; ".join(clauses) + "."


def _cost_of(option: Option) -> float:
    return option.costs.deciding


def _recommendation(today: Option, option: Option) -> str:
    fleet = f"{option.gpus:,} GPUs"
    if option.gpus != today.gpus:
        fleet += f" in place of {today.gpus:,}"
    outcome = "serve the same demand within the SLO"
    if not today.meets_slo:
        outcome = "meet the SLO that today's fleet misses"
    return f"{_action(today, option)}: {fleet} {outcome}{_money(today, option)}"


def _action(today: Option, option: Option) -> str:
    if option.name != RESIZE:
        return option.title
    if option.gpus == today.gpus:
        return "Move nodes between the pools"
    return "Add nodes" if option.gpus > today.gpus else "Keep today's design on fewer nodes"


def _money(today: Option, option: Option) -> str:
    if option.cost_per_month is None or today.cost_per_month is None:
        return ""
    difference = round(option.cost_per_month - today.cost_per_month)
    comparison = "the same as today"
    if difference:
        direction = "more" if difference > 0 else "less"
        comparison = f"{number(abs(difference))} ({abs(option.saving):.0%}) {direction} than today"
    money = f", for {number(option.cost_per_month)} a month, which is {comparison}"
    unpriced = [
        name
        for key, name in ITEM_NAMES.items()
        if _adds_unpriced(getattr(today.costs, key), getattr(option.costs, key))
    ]
    return f"{money}, before the price of the added {listed(unpriced)}" if unpriced else money


def _adds_unpriced(today: CostItem, item: CostItem) -> bool:
    return item.cost_per_month is None and item.amount > today.amount
