"""A title that says what a request asks, for a simulation that its user did not name."""

from textwrap import shorten
from typing import Any

from twin.specs.simulation_request import SimulationRequest
from twin.specs.study import as_typed, short_key
from twin.units import listed

MAX_TITLE_CHARS = 200
MAX_LISTED_VALUES = 4
MAX_VALUE_CHARS = 40


def title_of(request: SimulationRequest, trace: str | None = None, start: str | None = None) -> str:
    """Return a title such as `paper-27b with 2 times the load, comparing policy=dualpath, adaptive`.

    `trace` is the name of the trace that is played. `start` names a scenario that the request gives inline.
    """
    subject = start or _starting_point(request)
    if trace:
        subject += f" on {trace}"
    if request.plan:
        subject = f"Plan for {subject}"
    elif request.advise:
        subject = f"Advice for {subject}"
    elif request.cache:
        subject = f"Cache size for {subject}"
    elif request.find_capacity:
        subject = f"Capacity of {subject}"
    if changes := _describe_changes(request):
        subject += f" with {changes}"
    if request.vary:
        subject += ", comparing " + " and ".join(_sweep(key, values) for key, values in request.vary.items())
    return shorten(subject, MAX_TITLE_CHARS, placeholder=" …")


def _describe_changes(request: SimulationRequest) -> str:
    """Return what the request changes at every point, or nothing if it changes nothing."""
    changes = [] if request.load == 1 else [f"{request.load:g} times the load"]
    changes += [_setting(key, value) for key, value in request.set.items()]
    changes += [f"{fault} at {fault.at_s:g} s" for fault in request.faults]
    return listed(changes) if changes else ""


def _starting_point(request: SimulationRequest) -> str:
    scenario = request.scenario
    if not isinstance(scenario, dict):
        return str(scenario or request.cluster)
    cluster = scenario.get("cluster")
    model = cluster.get("model") if isinstance(cluster, dict) else None
    model_name = model.get("preset") if isinstance(model, dict) else model
    return str(scenario.get("preset") or model_name or "a scenario")


def _setting(key: str, value: Any) -> str:
    if key == "cluster.precision" and value is None:
        return "the checkpoint's precision"
    if _is_long(value):
        return f"new {short_key(key)}"
    return f"{short_key(key)}={as_typed(value)}"


def _sweep(key: str, values: list[Any]) -> str:
    if len(values) > MAX_LISTED_VALUES or any(map(_is_long, values)):
        return f"{len(values)} values of {short_key(key)}"
    return f"{short_key(key)}={', '.join(map(as_typed, values))}"


def _is_long(value: Any) -> bool:
    return len(as_typed(value)) > MAX_VALUE_CHARS
