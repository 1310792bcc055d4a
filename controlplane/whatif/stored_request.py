"""A simulation's request is stored as it was asked, so that it can be edited and run again."""

from hashlib import sha256
from typing import Any

import orjson

from controlplane.access.actors import Actor
from controlplane.whatif.models import Simulation
from twin.errors import validated
from twin.schema import brief
from twin.specs.changes import as_given
from twin.specs.scenario import Scenario
from twin.specs.simulation_request import SimulationRequest
from twin.specs.workload import Workload


def as_text(request: SimulationRequest) -> str:
    return request.model_dump_json(exclude_unset=True)


def fingerprint(actor: Actor, key: str, request: SimulationRequest) -> str:
    """Return what two starts share only if the same actor made the same request with the same key."""
    return sha256(orjson.dumps([actor.name, key, as_text(request)])).hexdigest()


def request_of(simulation: Simulation) -> SimulationRequest:
    data = orjson.loads(simulation.request) if simulation.request else _rebuilt(simulation)
    return validated(SimulationRequest, data, str(simulation))


def _rebuilt(simulation: Simulation) -> dict[str, Any]:
    """Return a request for the same runs. Earlier versions stored only the input that came of one."""
    asked = dict(simulation.input)
    scenario = validated(Scenario, asked.pop("scenario"), str(simulation))
    request = {"name": simulation.name, "scenario": as_given(scenario), "trace": simulation.trace_id}
    if scenario.workload.trace:
        # A request's trace replaces the whole workload, so the workload's other keys are set again.
        workload = brief(scenario.workload)
        request["set"] = {f"workload.{key}": workload[key] for key in _changed_keys(scenario.workload)}
    if simulation.kind == "plan":
        return request | {"plan": asked}
    return request | asked


def _changed_keys(workload: Workload) -> list[str]:
    """Return the keys in which the workload differs from one that only plays its trace."""
    plain = Workload(trace=workload.trace)
    return [key for key, value in workload if value != getattr(plain, key)]
