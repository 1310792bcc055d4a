"""What a reader must know about the advice, beyond its options."""

from collections.abc import Iterator

from twin.analysis.advice.demand_rate import DemandRate
from twin.analysis.advice.fleets import Fleet
from twin.analysis.advice.options import Option
from twin.analysis.sizing.costs import ITEM_NAMES, describe_prices
from twin.analysis.sizing.demand import Demand
from twin.analysis.sizing.promise import describe_context_overrun, describe_ranges
from twin.deploy.obstacles import obstacles
from twin.specs.advice import AdviceInput
from twin.specs.scenario import Scenario
from twin.units import listed, seconds


def advice_notes(goal: AdviceInput, rate: DemandRate, today: Fleet, options: list[Option]) -> Iterator[str]:
    demand = rate.demand
    cluster = today.design.cluster
    yield (
        f"Each option is the smallest fleet found that meets the SLO with {goal.headroom:.0%} of its "
        "capacity to spare. Its latencies are those at the demand."
    )
    if today.at_demand.meets_slo and not today.sized.met and not rate.is_todays_capacity:
        yield "Today's fleet meets the SLO, but has less headroom than the options do."
    if goal.are_given:
        yield describe_prices(goal)
    yield from _unpriced(options)
    if cluster.store and cluster.store.capacity_gb is None:
        horizon = seconds(demand.store_horizon_s)
        yield f"Today's store has no stated size, so it is counted as keeping each prefix for {horizon}."
    yield f"Every option serves the same requests. {demand.describe()}"
    yield describe_ranges(today.design, demand)
    yield (
        "The options share much of that error, so the ratio between two is surer than either figure. Where a "
        "range of TTFT passes the SLO, the real fleet may need more GPUs, up to the top of their range."
    )
    if goal.scenario.faults:
        yield "The scenario's faults are left out. Open an option as a what-if to try them."
    yield from demand.notes
    yield from cluster.model.warnings_with(cluster.kv_dtype)


def advice_warning(today: Scenario, demand: Demand) -> str | None:
    sentences = [describe_context_overrun(today, demand)]
    if gaps := obstacles(today):
        sentences.append(
            "vLLM and SGLang cannot run today's fleet as it is described. The advice assumes engines of your "
            f"own that can, and does not hold that against an option. {gaps[0]}"
        )
    return " ".join(filter(None, sentences)) or None


def _unpriced(options: list[Option]) -> Iterator[str]:
    if options[0].cost_per_month is None:
        yield "No prices were given, so the options are compared on their GPUs alone."
        return
    unpriced = [
        name
        for key, name in ITEM_NAMES.items()
        if any(getattr(option.costs, key).cost_per_month is None for option in options)
    ]
    if unpriced:
        yield f"No price was given for {listed(unpriced)}, so the costs leave that out."
