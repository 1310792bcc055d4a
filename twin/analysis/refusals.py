"""What keeps a point of a what-if from running as it is written."""

from pathlib import Path

from twin.cost.memory import MemoryLimits
from twin.errors import InputError
from twin.simulator.results.result import Result
from twin.specs.scenario import Scenario
from twin.specs.study import SweepPoint, label_of
from twin.specs.workload import Workload
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import Trajectory


def require_some_point_fits(points: list[SweepPoint]) -> None:
    """Raise InputError if every point but the baseline would be refused for memory. No trace is read."""
    asked = [point for point in points if not point.is_baseline]
    refusals = []
    for point in asked:
        try:
            _require_fit(point.scenario)
        except InputError as error:
            refusals.append(str(error))
        else:
            return
    label = label_of(asked[0].settings)
    raise InputError(f"none of the points can run; at {label}, {refusals[0]}" if label else refusals[0])


def _require_fit(scenario: Scenario) -> None:
    limits = MemoryLimits(scenario.cluster, scenario.policy.switches())
    for part in scenario.workload.parts:
        if part.preset or part.benchmark:
            limits.require(part.longest_tokens or 0)


def require_a_request_served(result: Result) -> None:
    """Refuse a run in which every request was rejected, since it has no figures."""
    if not result.requests.completed and result.requests.rejected_because:
        reason, *_ = result.requests.rejected_because
        raise InputError(f"every request is rejected: {reason}")


def require_trace_follows_its_settings(scenario: Scenario) -> None:
    """Refuse a rate for a trace whose timestamps overrule it, and a speed for a trace that has none."""
    for part in scenario.workload.parts:
        if part.trace is not None and (part.rate or part.time_scale != 1):
            require_pace_applies(part, read_trace(Path(part.trace), notes=[]))


def require_pace_applies(part: Workload, trajectories: list[Trajectory]) -> None:
    starts_s = [each.start_s for each in trajectories if not each.is_sub_agent]
    if part.rate and None not in starts_s:
        raise InputError(
            "rate has no effect, since the trace has timestamps; remove it, and use time_scale to play "
            "the trace faster"
        )
    if part.time_scale != 1 and not any(starts_s):
        raise InputError(
            "time_scale has no effect, since the trace has no timestamps; remove it, and use rate to say "
            "how many trajectories start a second"
        )
