"""Starts the simulation that a form describes, and goes to its page."""

from collections.abc import Callable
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
from twin.specs.simulation_request import SimulationRequest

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
        started = simulations.start(actor, validated(SimulationRequest, keys), once=values["form-key"])
    navigate(f"/runs/{started.id}")
