"""What "more load" means for each kind of workload. The capacity search moves along this scale."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from math import ceil
from typing import NamedTuple

from twin.analysis.run_size import (
    MAX_RUN_REQUESTS,
    expected_requests,
    steady_duration_s,
    steady_scenario,
    whole_agents,
    with_each_part,
    with_workload,
)
from twin.cost.throughput import estimate_capacity
from twin.errors import InputError
from twin.specs.scenario import Scenario
from twin.specs.workload import MAX_AGENTS, MAX_DURATION_S, MIN_PACED_REQUESTS, Workload, WorkloadClass
from twin.workloads.load import load_workload, mean_request

MAX_RATE = 1e6
"""This bounds both the arrival rate and a trace's speed-up."""
MIN_CLASS_MULTIPLE = 0.001
"""Classes are thinned no further, since a run lasts longer the slower its trajectories arrive."""
ENOUGH_PACED_REQUESTS = 32_000
LONGEST_ARRIVALS_S = 1e7
"""No search spreads arrivals over longer. Far beyond that, the clock is too coarse to time a request."""


class LoadKey(StrEnum):
    """The key of the scenario that sets its load."""

    AGENTS = "workload.agents"
    ARRIVAL_RATE = "workload.rate"
    REQUEST_RATE = "workload.requests_per_s"
    TRACE_SPEED = "workload.time_scale"
    CLASSES = "workload.classes"
    """The load is a multiple of every class's own: of its agents, its rates or its trace's speed."""


class LoadScale(NamedTuple):
    key: LoadKey
    scenario_at: Callable[[float], Scenario]
    first_load: float
    max_load: float
    min_load: float = 0

    def rounded(self, load: float) -> float:
        """Return a load that a user could type: a whole number of agents, or three significant digits."""
        if self.key is LoadKey.AGENTS:
            return min(self.max_load, max(1, round(load)))
        return float(f"{min(self.max_load, max(self.min_load, load)):.3g}")


def load_scale(scenario: Scenario) -> LoadScale:
    """Choose the key that sets this workload's load, and the first and highest values to try."""
    workload = scenario.workload
    if workload.classes:
        return _scale_of_classes(scenario)
    if workload.requests_per_s:
        return _scale_of_request_rate(scenario, workload.requests_per_s)
    if workload.trace or workload.rate:
        return _scale_of_arrivals(scenario)

    estimate = estimate_capacity(scenario, mean_request(scenario))
    if not workload.duration_s:
        scenario = steady_scenario(scenario, estimate.requests_per_s, estimate.cycle_s)
    affordable_agents = MAX_RUN_REQUESTS * estimate.cycle_s / (scenario.workload.duration_s or 1)
    return _scale_of_key(
        scenario,
        LoadKey.AGENTS,
        first_load=estimate.requests_per_s * estimate.cycle_s,
        max_load=max(1, min(MAX_AGENTS, round(affordable_agents))),
    )


def _scale_of_key(scenario: Scenario, key: LoadKey, first_load: float, max_load: float) -> LoadScale:
    def scenario_at(load: float) -> Scenario:
        return with_workload(scenario, **{key.removeprefix("workload."): load})

    return LoadScale(key, scenario_at, first_load, max_load)


def _scale_of_arrivals(scenario: Scenario) -> LoadScale:
    workload = scenario.workload
    starts_s = load_workload(scenario).starts_s
    if not workload.rate and max(starts_s) > 0:
        scale = _scale_of_key(scenario, LoadKey.TRACE_SPEED, workload.time_scale, MAX_RATE)
        return scale._replace(min_load=workload.time_scale * max(starts_s) / LONGEST_ARRIVALS_S)
    scale = _scale_of_key(scenario, LoadKey.ARRIVAL_RATE, workload.rate or 1, MAX_RATE)
    return scale._replace(min_load=len(starts_s) / LONGEST_ARRIVALS_S)


def _scale_of_request_rate(scenario: Scenario, first_rate: float) -> LoadScale:
    """A run keeps its duration, unless a higher rate would make it larger than it needs to be."""
    workload = scenario.workload
    most_requests = max(workload.paced_requests, ENOUGH_PACED_REQUESTS)

    def scenario_at(rate: float) -> Scenario:
        duration_s = min(workload.duration_s or 1, ceil(most_requests / rate))
        return with_workload(scenario, requests_per_s=rate, duration_s=duration_s)

    return LoadScale(LoadKey.REQUEST_RATE, scenario_at, first_rate, MAX_RATE, _lowest_request_rate(workload))


def _lowest_request_rate(workload: Workload) -> float:
    """Return the rate at which the workload's duration holds just enough requests."""
    return MIN_PACED_REQUESTS / (workload.duration_s or 1)


def _scale_of_classes(scenario: Scenario) -> LoadScale:
    """Multiply all classes together.

    A class with a rate or timestamps arrives faster. Any other keeps more agents at work, for as long as
    the former go on arriving, so that the classes meet in the cluster at every load.
    """
    arrivals_s = _arrivals_last_s(scenario)
    populations = [each for each in scenario.workload.classes if each.is_population]
    shortest_s = max((_steady_duration_s(scenario, each) for each in populations), default=0)

    def changes_at(multiple: float, part: Workload) -> dict[str, object]:
        if part.requests_per_s:
            return {"requests_per_s": max(_lowest_request_rate(part), part.requests_per_s * multiple)}
        if not part.is_population:
            key = "rate" if part.rate else "time_scale"
            return {key: getattr(part, key) * multiple}
        duration_s = min(MAX_DURATION_S, max(part.duration_s or shortest_s, arrivals_s / multiple))
        return {"agents": whole_agents(part.agents * multiple), "duration_s": duration_s}

    def scenario_at(multiple: float) -> Scenario:
        return with_each_part(scenario, partial(changes_at, multiple))

    max_load = 1.0
    if _requests_of_set_durations(scenario_at(max_load)) > MAX_RUN_REQUESTS:
        raise InputError(
            f"keeping the agents of {' and '.join(each.name for each in populations)} at work would take "
            f"over {MAX_RUN_REQUESTS:,} requests at each load; use fewer agents or a shorter duration_s, "
            "or let the other classes arrive in less time"
        )
    while max_load < MAX_RATE and _requests_of_set_durations(scenario_at(2 * max_load)) <= MAX_RUN_REQUESTS:
        max_load *= 2
    return LoadScale(LoadKey.CLASSES, scenario_at, 1, max_load, MIN_CLASS_MULTIPLE)


def _arrivals_last_s(scenario: Scenario) -> float:
    """Return when the last trajectory arrives, in the classes that are not populations."""
    last_s = 0.0
    for each in scenario.workload.classes:
        if each.is_population:
            continue
        last_start_s = max(load_workload(_alone(scenario, each)).starts_s)
        if not (last_start_s or each.rate):
            raise InputError(
                f"the class {each.name} starts its whole trace at once, so it has no load to raise; say how "
                f"many of its trajectories start a second, as in workload.classes.{each.name}.rate=0.1"
            )
        last_s = max(last_s, last_start_s)
    return last_s


def _steady_duration_s(scenario: Scenario, population: WorkloadClass) -> float:
    alone = _alone(scenario, population)
    return steady_duration_s(*estimate_capacity(alone, mean_request(alone)))


def _requests_of_set_durations(scenario: Scenario) -> float:
    """Return about how many requests are sent for a set time. Other classes send as many at any load."""
    lasting = tuple(each for each in scenario.workload.classes if each.duration_s)
    return expected_requests(with_workload(scenario, classes=lasting)) if lasting else 0


def _alone(scenario: Scenario, workload_class: WorkloadClass) -> Scenario:
    slo = workload_class.slo or scenario.slo
    return scenario.model_copy(update={"workload": workload_class, "slo": slo})
