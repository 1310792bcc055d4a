"""This module runs one point of a what-if."""

from collections.abc import Callable

from pydantic import Field

from twin.analysis.capacity import Capacity, find_capacity
from twin.analysis.metrics import Metric, MetricValues, class_metrics_of, metrics_of
from twin.analysis.progress import Progress, ignore_progress
from twin.analysis.refusals import require_a_request_served, require_trace_follows_its_settings
from twin.errors import InputError
from twin.schema import Spec
from twin.simulator.results.result import Result
from twin.simulator.run import simulate
from twin.specs.scenario import Scenario

CURVE_LOAD_SHARES = (0.3, 0.6, 0.85)
"""A capacity search also runs these shares of the highest load, for the curve of latency against load."""


class RunOutcome(Spec):
    """The outcome of one run. A point that cannot run, such as one that does not fit, has only `refused`."""

    refused: str | None = None
    figures: MetricValues = {}
    classes: dict[str, MetricValues] = Field({}, description="The figures of each workload class, by name")
    result: Result | None = None
    capacity: Capacity | None = None
    after_warm_up: bool | None = Field(
        None,
        exclude_if=lambda after_warm_up: after_warm_up is None,
        description="The rates and latencies leave out any warm-up. Older outcomes all do, and do not say.",
    )

    @property
    def leaves_out_a_warm_up(self) -> bool:
        if self.result is None or self.after_warm_up is False:
            return False
        return self.result.steady is not None or any(each.steady for each in self.result.classes.values())

    def over_whole_run(self) -> "RunOutcome":
        """Return the outcome with figures that leave nothing out. A search's stay those that it judged."""
        if self.result is None or self.capacity or not self.after_warm_up:
            return self
        figures = metrics_of(self.result, after_warm_up=False) | {Metric.JCT: self.figures[Metric.JCT]}
        classes = {
            name: each | {Metric.JCT: self.classes[name][Metric.JCT]}
            for name, each in _class_figures(self.result, after_warm_up=False).items()
        }
        return self.model_copy(update={"figures": figures, "classes": classes, "after_warm_up": False})


def run_point(scenario: Scenario, search_capacity: bool, progress: Progress = ignore_progress) -> RunOutcome:
    """Simulate the scenario as it is, or search for its highest load and report the run at that load."""
    try:
        require_trace_follows_its_settings(scenario)
        if search_capacity:
            return _run_at_capacity(scenario, progress)
        return _run_as_given(scenario, progress)
    except InputError as error:
        return RunOutcome(refused=str(error))


def _run_as_given(scenario: Scenario, progress: Callable[[float], None]) -> RunOutcome:
    result = simulate(scenario, progress)
    require_a_request_served(result)
    after_warm_up = _holds_a_steady_load(scenario)
    figures = metrics_of(result, after_warm_up)
    classes = _class_figures(result, after_warm_up)
    # The completion time of a run of fixed duration says nothing about the cluster.
    if any(part.duration_s for part in scenario.workload.parts):
        figures[Metric.JCT] = None
    for each in scenario.workload.classes:
        if each.duration_s:
            classes[each.name][Metric.JCT] = None
    return RunOutcome(figures=figures, classes=classes, result=result, after_warm_up=after_warm_up)


def _holds_a_steady_load(scenario: Scenario) -> bool:
    """Return whether the run is meant to show a steady state, of which its start and its end are no part.

    Every moment counts in a trace that is played as recorded, and in a run in which a fault comes or goes.
    """
    if any(fault.is_an_event for fault in scenario.faults):
        return False
    return any(part.rate or part.duration_s for part in scenario.workload.parts)


def _run_at_capacity(scenario: Scenario, progress: Callable[[float], None]) -> RunOutcome:
    found = find_capacity(scenario, progress, lighter_shares=CURVE_LOAD_SHARES)
    best = found.capacity.best
    figures: MetricValues = {
        Metric.CAPACITY_LOAD: best.load if best else None,
        Metric.CAPACITY_REQUESTS_PER_S: best.requests_per_s if best else None,
    }
    figures |= metrics_of(found.result, after_warm_up=True)
    classes = _class_figures(found.result, after_warm_up=True)
    for each in [figures, *classes.values()]:
        each[Metric.JCT] = None  # The search chose how long the run lasts.
    del figures[Metric.LOAD_RATIO]  # The search has measured what that figure estimates.
    return RunOutcome(
        figures=figures, classes=classes, result=found.result, capacity=found.capacity, after_warm_up=True
    )


def _class_figures(result: Result, after_warm_up: bool) -> dict[str, MetricValues]:
    return {name: class_metrics_of(each, after_warm_up) for name, each in result.classes.items()}
