"""A simulation's request is stored as it was asked, so that it can be edited and run again."""

from hashlib import sha256
from typing import Any

import orjson

from controlplane.access.actors import Actor
from controlplane.whatif.models import Simulation
from twin.errors import validated
from twin.specs.changes import as_given
from twin.specs.scenario import Scenario
from twin.specs.simulation_request import SimulationRequest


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
    if simulation.kind == "plan":
        return request | {"plan": asked}
    return request | asked
