"""Starts the simulation that a form describes, and goes to its page."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from dash import State

from controlplane.access.actors import Actor
from controlplane.whatif import services as simulations
from dashboard.actions import navigate
from dashboard.drafts import FormValues, text_of
from dashboard.starting_point import preview  # noqa: F401 (importing it registers the form's callbacks)
from dashboard.starting_point.form import LOAD_LABEL, NAME, SHARED
from dashboard.starting_point.reading import StartingPoint, read_form
from dashboard.starting_point.settings import in_form_words
from twin.errors import InputError, validated
from twin.specs.simulation_request import SimulationRequest

STATES = SHARED.states | NAME.states | {"form-key": State("form-key", "data")}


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
    try:
        point = read_form(actor, values)
        keys = {"name": text_of(values, "run-name")} | point.request_keys | own_keys(values, point)
        request = validated(SimulationRequest, keys)
        started = simulations.start(actor, request, once=_once_key(values, request))
    except InputError as error:
        raise InputError(in_form_words(str(error), values, own_labels | {"load": LOAD_LABEL})) from None
    navigate(f"/runs/{started.id}")


def _once_key(values: FormValues, request: SimulationRequest) -> str:
    """Return a key that is the same for both clicks of a double click, and new once the form is reopened."""
    return sha256(f"{values['form-key']}{request!r}".encode()).hexdigest()[:32]
