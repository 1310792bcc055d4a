"""The input of a simulation. The command line and the server both resolve it here."""

from typing import NamedTuple

from twin.analysis.observation import Observation
from twin.analysis.run_size import total_agents
from twin.analysis.sizing.demand import typed_rate
from twin.schema import brief
from twin.specs.advice import AdviceInput
from twin.specs.simulation_request import Question, SimulationRequest
from twin.specs.study import Study
from twin.specs.workload import PACE_KEYS, Workload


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
    task = request.about(brief(observation.scenario), trace)
    assumptions = observation.assumptions
    if trace:  # All else that was assumed is about the measured workload, which the trace replaces.
        assumptions = [f"The cluster has this fault now: {fault}." for fault in observation.scenario.faults]
    elif isinstance(task, Study):
        assumptions = _describe_other_load(task, observation.scenario.workload) + assumptions
    measured_rate = observation.measured.requests_per_s
    if isinstance(task, AdviceInput) and measured_rate and _keeps_the_live_demand(request, task):
        task = task.model_copy(update={"requests_per_s": typed_rate(measured_rate), "rate_is_measured": True})
    return SimulationInput(task, assumptions)


def _keeps_the_live_demand(request: SimulationRequest, task: AdviceInput) -> bool:
    """A trace says what the cluster's requests are like. Only a rate or a setting says how many come."""
    sets_the_load = any(
        key.startswith("workload.") and key.rpartition(".")[2] in PACE_KEYS for key in request.set
    )
    return not (task.requests_per_s or sets_the_load)


def _describe_other_load(study: Study, measured: Workload) -> list[str]:
    """Say so if the what-if runs another workload than the one that the assumptions describe."""
    workloads = [point.scenario.workload for point in study.combinations()]
    if study.find_capacity:
        change = "The capacity search chooses its own number of agents"
    elif all(workload == measured for workload in workloads):
        return []
    elif any(part.requests_per_s or part.rate for workload in workloads for part in workload.parts):
        change = "This what-if sets the rate of arrivals itself"
    else:
        counts = sorted({total_agents(workload) for workload in workloads})
        span = f"{counts[0]:,}" if len(counts) == 1 else f"from {counts[0]:,} to {counts[-1]:,}"
        change = f"This what-if changes the workload, and has {span} agents at work"
    return [f"{change}. The notes below describe the cluster as it was measured."]
