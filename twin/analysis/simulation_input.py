"""The input of a simulation. The command line and the server both resolve it here."""

from typing import NamedTuple

from twin.analysis.observation import Observation
from twin.analysis.sizing.demand import typed_rate
from twin.schema import brief
from twin.specs.advice import AdviceInput
from twin.specs.simulation_request import Question, SimulationRequest
from twin.specs.study import Study
from twin.specs.workload import PACE_KEYS


class SimulationInput(NamedTuple):
    task: Study | Question
    assumptions: list[str]


def resolve_request(
    request: SimulationRequest, observation: Observation | None, trace: str | None
) -> SimulationInput:
    """Return the request with its scenario in full.

    The observation is that of the live cluster which the request names, if it names one. The trace
    replaces the scenario's workload, or goes to the one class that plays a trace.
    """
    if observation is None:
        return SimulationInput(request.about(request.scenario, trace), assumptions=[])
    # Most of what was assumed is about the measured workload, which a trace replaces.
    assumptions = [] if trace else observation.assumptions
    task = request.about(brief(observation.scenario), trace)
    measured_rate = observation.measured.requests_per_s
    if isinstance(task, AdviceInput) and measured_rate and _keeps_the_live_demand(request, task):
        task = task.model_copy(update={"requests_per_s": typed_rate(measured_rate)})
        assumptions = ["The demand is the rate that the cluster has just been serving.", *assumptions]
    return SimulationInput(task, assumptions)


def _keeps_the_live_demand(request: SimulationRequest, task: AdviceInput) -> bool:
    """A trace says what the cluster's requests are like. Only a rate or a setting says how many come."""
    sets_the_load = any(
        key.startswith("workload.") and key.rpartition(".")[2] in PACE_KEYS for key in request.set
    )
    return not (task.requests_per_s or sets_the_load)
