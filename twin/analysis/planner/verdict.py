"""The sentences with which a plan opens. They speak only of deployments that its table shows."""

from typing import NamedTuple

from twin.analysis.planner.recommendation import Deployment
from twin.specs.scenario import Scenario
from twin.specs.sizing import PlannerInput
from twin.specs.topology import lay_out
from twin.units import counted, number, per_second

CLOSE_CALL = 0.15
"""Costs closer than this cannot be ranked, since it is about the twin's error between two kinds of GPU."""


class Verdict(NamedTuple):
    text: str
    too_close_to_call: bool = False


def verdict_of(goal: PlannerInput, by_hardware: list[Deployment]) -> Verdict:
    """`by_hardware` has the best deployment of each kind of hardware, the best of them first."""
    if not by_hardware:
        return Verdict("The planner found no deployment that meets the goal within the SLO.")
    best, *others = by_hardware
    price = f" for {number(best.cost_per_hour, 2)} an hour" if best.cost_per_hour else ""
    summary = (
        f"{best.gpus} GPUs of {best.hardware} serve {per_second(best.requests_per_s)} requests a second"
        f"{price}, with {_describe_pools(best)}."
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


def _deciding_cost(goal: PlannerInput, deployment: Deployment) -> float:
    return deployment.hourly_cost if goal.requests_per_s else deployment.token_cost


def _describe_pools(deployment: Deployment) -> str:
    """Return a phrase for each pool, such as `decode on 1 node (4 instances of TP2 DP1 EP1)`."""
    topology = lay_out(Scenario.model_validate(deployment.scenario).cluster)
    phrases = []
    for role, layout in deployment.sides.items():
        instances = [instance for instance in topology.instances if instance.role == role]
        subject = "prefill and decode colocated" if role == "colocated" else role
        phrases.append(
            f"{subject} on {counted(layout.nodes, 'node')} "
            f"({counted(len(instances), 'instance')} of {layout.parallelism})"
        )
    return " and ".join(phrases)
