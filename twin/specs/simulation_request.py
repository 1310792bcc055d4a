"""The request for a what-if, a plan, the advice or a cache curve, as the API takes it."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from twin.errors import InputError, validated
from twin.schema import Name
from twin.specs.advice import AdviceGoal, AdviceInput
from twin.specs.cache_sizing import CacheInput, CacheOptions
from twin.specs.changes import ScenarioData, changed, changes_of, with_preset_filled_in
from twin.specs.fault import MAX_FAULTS, Fault
from twin.specs.idle_keys import idle_in_all, idle_workload_keys
from twin.specs.load_multiple import LoadMultiple
from twin.specs.scenario import Scenario
from twin.specs.setting_keys import value_at
from twin.specs.sizing import PlannerGoal, PlannerInput
from twin.specs.study import LOAD_KEY, Key, Study, Variation, says_none
from twin.specs.workload import Workload

Question = PlannerInput | AdviceInput | CacheInput
"""Each of these has one answer, where a what-if has a result for each of its points."""
_QUESTION_OF_GOAL: dict[type, type[Question]] = {
    PlannerGoal: PlannerInput,
    AdviceGoal: AdviceInput,
    CacheOptions: CacheInput,
}


class SimulationRequest(Variation):
    name: str = Field("", max_length=200)
    scenario: str | dict[str, Any] | None = Field(
        None, description="Start from this built-in scenario, or from one given inline."
    )
    cluster: Name | None = Field(None, description="Start from this live cluster instead, as it is now.")
    trace: int | None = Field(
        None,
        ge=0,
        lt=2**63,
        description="Play the uploaded trace with this id in place of the workload, "
        "or of the trace of its one class that has the key `trace`.",
    )
    set: dict[Key, Any] = Field({}, max_length=100, description="Set these dotted keys, after the trace.")
    load: LoadMultiple = Field(1, description="Multiply the workload's own load by this, whatever its kind.")
    baseline: bool = Field(
        False,
        description="First run the starting point too, with no `set`, `load`, `vary` or `faults`.",
    )
    faults: tuple[Fault, ...] = Field(
        (), max_length=MAX_FAULTS, description="Add these faults to the scenario's own."
    )
    plan: PlannerGoal | None = Field(None, description="Ask the planner to meet this goal.")
    advise: AdviceGoal | None = Field(None, description="Ask what to change in the fleet, at these prices.")
    cache: CacheOptions | None = Field(None, description="Ask for the hit rate against the cache's size.")

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if (self.scenario is None) == (self.cluster is None):
            raise ValueError("give either scenario or cluster")
        goals = {"a plan": self.plan, "the advice": self.advise, "a cache curve": self.cache}
        asked = [name for name, goal in goals.items() if goal]
        if len(asked) > 1:
            raise ValueError("give only one of plan, advise and cache")
        if asked and (self.vary or self.faults or self.find_capacity or self.seeds > 1):
            raise ValueError(f"{asked[0]} takes no vary, seeds, faults or find_capacity")
        if asked and (self.baseline or self.load != 1):
            raise ValueError(f"{asked[0]} takes no baseline or load; give it a request rate instead")
        return self

    @model_validator(mode="after")
    def _nothing_is_overruled(self) -> Self:
        for key in self.set:
            if key in self.vary:
                raise ValueError(f"{key} is both set and varied; remove one of the two")
        if self.find_capacity and (self.load != 1 or LOAD_KEY in self.vary):
            raise ValueError("a capacity search chooses the load itself, so leave the load as it is")
        return self

    def about(self, base: Any, trace: str | None = None) -> Study | Question:
        """Apply the request to `base`, a scenario as JSON. `trace` is the name of the trace to play."""
        data = with_preset_filled_in({"preset": base} if isinstance(base, str) else base)
        scenario = validated(
            Scenario, changed(data, changes_of(self.set), trace, keeps_pace=True), "scenario"
        )
        given = {key: getattr(scenario, key) for key in scenario.model_fields_set}
        scenario = validated(Scenario, given | {"faults": scenario.faults + self.faults}, "scenario")
        goal = self.plan or self.advise or self.cache
        if goal:
            # These try other clusters and policies, so only the workload's keys can be judged.
            self._refuse_idle(idle_workload_keys(scenario), data, scenario)
            return validated(_QUESTION_OF_GOAL[type(goal)], dict(goal) | {"scenario": scenario})
        return self._study(scenario, data, trace)

    def _study(self, scenario: Scenario, data: ScenarioData, trace: str | None) -> Study:
        # A swept preset replaces the scenario's, so what was set inside it is set again.
        kept = {key: [value] for key, value in self.set.items() if is_inside_swept(key, self.vary)}
        fields = {key: getattr(self, key) for key in ("seeds", "find_capacity", "load")}
        fields |= {"scenario": scenario, "vary": self.vary | kept}
        if self.baseline and (self.set or self.vary or self.faults or self.load != 1):
            fields["baseline"] = validated(Scenario, changed(data, [], trace, keeps_pace=True), "baseline")
        study = validated(Study, fields)
        idle = idle_in_all(point.scenario for point in study.combinations())
        self._refuse_idle(idle, data, scenario)
        for key, values in self.vary.items():
            if key in idle and len(values) > 1:
                raise _no_effect(key, idle[key])
            if self.find_capacity and key in _searched_keys(scenario.workload):
                raise _no_effect(key, "the capacity search varies it")
        return study

    def _refuse_idle(self, idle: Mapping[str, str], start: ScenarioData, scenario: Scenario) -> None:
        """Refuse a setting that has no effect, unless it only repeats what the starting point has."""
        for key in self.set:
            if key in idle and not _is_unchanged(key, start, scenario):
                raise _no_effect(key, idle[key])


def _searched_keys(workload: Workload) -> list[str]:
    """Return the keys whose values a capacity search does not keep. It keeps the ratios between classes."""
    keys = ["workload.rate", "workload.time_scale", "workload.trace_load", "workload.requests_per_s"]
    return keys if workload.rate else [*keys, "workload.agents"]


def _no_effect(key: str, reason: str) -> InputError:
    return InputError(f"{key} would have no effect, since {reason}")


def _is_unchanged(key: str, start: ScenarioData, scenario: Scenario) -> bool:
    try:
        return bool(value_at(validated(Scenario, start), key) == value_at(scenario, key))
    except InputError:
        return False


def is_inside_swept(key: str, vary: Mapping[str, list[Any]]) -> bool:
    """Return whether a setting's key lies within a part that a sweep replaces whole, by a preset's name."""
    for swept_key, values in vary.items():
        names_a_preset = any(isinstance(value, str) and not says_none(value) for value in values)
        if key.startswith(f"{swept_key}.") and names_a_preset:
            return True
    return False
