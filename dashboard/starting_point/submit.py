"""Starts the simulation that a form describes, and goes to its page."""

from collections.abc import Callable
from textwrap import shorten
from typing import Any

from dash import State

from controlplane.access.actors import Actor
from controlplane.whatif import services as simulations
from dashboard.actions import navigate
from dashboard.drafts import FormValues, text_of
from dashboard.starting_point import preview  # noqa: F401 (importing it registers the form's callbacks)
from dashboard.starting_point.form import NAME, SHARED
from dashboard.starting_point.reading import StartingPoint, read_form
from dashboard.starting_point.refusals import in_form_words
from twin.errors import validated
from twin.reporting.cluster_outline import outline_of
from twin.reporting.whatif_title import MAX_TITLE_CHARS, title_of
from twin.specs.simulation_request import SimulationRequest
from twin.specs.sizing import PlannerGoal

STATES = SHARED.states | NAME.states | {"form-key": State("form-key", "data")}
"""The form's key is new each time that the form opens, so both clicks of a double click start one run."""


def start(
    actor: Actor,
    values: FormValues,
    own_keys: Callable[[FormValues, StartingPoint], dict[str, Any]],
    own_labels: dict[str, str],
) -> None:
    """Start the simulation. A refusal names the form's fields, and leaves the page as it is.

    `own_keys` returns the keys of the request that come from the page's own fields, and `own_labels` has the
    label of each such key.
    """
    actor.require("operator")
    with in_form_words(values, own_labels):
        point = read_form(actor, values)
        keys = {"name": text_of(values, "run-name")} | point.request_keys | own_keys(values, point)
        request = validated(SimulationRequest, keys)
        started = simulations.start(actor, request, once=values["form-key"], title=_title(request, point))
    navigate(f"/runs/{started.id}")


def _title(request: SimulationRequest, point: StartingPoint) -> str:
    """Say what was asked. Only a what-if is about its changes, since elsewhere they describe the fleet."""
    trace_name = point.trace.name if point.trace else None
    cluster = point.scenario.cluster
    model = cluster.model.preset or "your model"
    if request.advise:
        fleet = request.cluster or f"{outline_of(cluster.model_dump()).gpus_text} serving {model}"
        title = f"Advice for {fleet}"
    elif request.cache:
        title = f"Cache size for {model}"
    elif request.plan:
        title = f"Plan for {model}, {_goal_text(request.plan)}"
    else:
        return title_of(request, trace_name, point.source.name)
    return shorten(f"{title}, on {trace_name}" if trace_name else title, MAX_TITLE_CHARS, placeholder=" …")


def _goal_text(goal: PlannerGoal) -> str:
    limits = []
    if goal.requests_per_s:
        limits.append(f"at {goal.requests_per_s:,g} requests a second")
    if goal.gpus:
        limits.append(f"within {goal.gpus:,} GPUs")
    return " ".join(limits)
