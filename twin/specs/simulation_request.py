"""A what-if or a plan, as the API is asked for one."""

from typing import Any, Self

from pydantic import Field, model_validator

from twin import catalog
from twin.errors import validated
from twin.schema import Name, merged, with_settings
from twin.specs.fault import MAX_FAULTS, Fault
from twin.specs.scenario import Scenario
from twin.specs.sizing import PlannerGoal, PlannerInput
from twin.specs.study import Key, Study, Variation


class SimulationRequest(Variation):
    name: str = Field("", max_length=200)
    scenario: str | dict[str, Any] | None = Field(None, description="A built-in name, or a scenario inline")
    cluster: Name | None = Field(None, description="Or a live cluster, as it is now")
    trace: int | None = Field(
        None, ge=0, lt=2**63, description="An upload's id, to play in place of the workload"
    )
    set: dict[Key, Any] = Field({}, max_length=100, description="Values for dotted keys, applied after it")
    faults: tuple[Fault, ...] = Field((), max_length=MAX_FAULTS, description="Added to the scenario's")
    plan: PlannerGoal | None = Field(None, description="Asks the planner")

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if (self.scenario is None) == (self.cluster is None):
            raise ValueError("give either scenario or cluster")
        if self.plan and (self.vary or self.faults or self.find_capacity or self.seeds > 1):
            raise ValueError("a plan takes no vary, seeds, faults or find_capacity")
        return self

    def about(self, base: Any, trace: str | None = None) -> Study | PlannerInput:
        """`base` is the scenario as JSON, and `trace` what is to stand as its workload's."""
        data: dict[str, Any] = {"preset": base} if isinstance(base, str) else dict(base)
        if isinstance(data.get("preset"), str):
            data = merged(catalog.entry("scenarios", data.pop("preset")), data)
        if trace:
            data["workload"] = {"trace": trace}
        scenario = validated(Scenario, with_settings(data, self.set), "scenario")
        scenario = validated(Scenario, dict(scenario) | {"faults": scenario.faults + self.faults}, "scenario")
        if self.plan:
            return PlannerInput(scenario=scenario, **dict(self.plan))
        return Study(scenario=scenario, vary=self.vary, seeds=self.seeds, find_capacity=self.find_capacity)
