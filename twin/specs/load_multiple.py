"""A multiple of a workload's own load, whatever sets that load."""

from typing import Annotated, Any

from pydantic import Field

from twin.errors import validated
from twin.specs.scenario import Scenario
from twin.specs.workload import Workload

LoadMultiple = Annotated[float, Field(ge=0.001, le=1000)]


def with_load(scenario: Scenario, multiple: float) -> Scenario:
    """Return the scenario with this many times the load, in every class."""
    if multiple == 1:
        return scenario
    workload = scenario.workload
    parts = [part.model_dump() | _changes(part, multiple) for part in workload.parts]
    data = {"classes": parts} if workload.classes else parts[0]
    return scenario.model_copy(update={"workload": validated(Workload, data, f"{multiple:g} times the load")})


def _changes(part: Workload, multiple: float) -> dict[str, Any]:
    if part.requests_per_s:
        return {"requests_per_s": part.requests_per_s * multiple}
    if part.rate:
        return {"rate": part.rate * multiple}
    if part.trace is not None:
        return {"trace_load": part.trace_load * multiple}
    agents = max(1, round(part.agents * multiple))
    if part.benchmark and part.benchmark.requests:
        requests = round(part.benchmark.requests * agents / part.agents)
        return {"agents": agents, "benchmark": part.benchmark.model_dump() | {"requests": requests}}
    return {"agents": agents}
