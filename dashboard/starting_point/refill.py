"""Fills the form: from the address, from an earlier request that is to be edited, and from the draft."""

from collections.abc import Callable
from typing import Any

import yaml

from controlplane.access.actors import Actor
from controlplane.whatif import services as simulations
from dashboard import context
from dashboard.drafts import FormValues
from dashboard.forms import number_text
from dashboard.query import Query, query_value, whole_number
from dashboard.starting_point import shape
from dashboard.starting_point.fields import MODEL, SCENARIO_FIELDS
from dashboard.starting_point.model_file import model_state
from dashboard.starting_point.reading import cluster_of
from dashboard.starting_point.settings import as_mapping, field_settings
from dashboard.starting_point.sources import first_source, read_source, source_of_request, stored_trace
from dashboard.starting_point.trace_file import trace_state
from twin.errors import InputError, validated
from twin.models.model import Model
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import ROLES
from twin.specs.simulation_request import SimulationRequest

_UNLIMITED_WIDTH = 10**9


def form_values(
    actor: Actor, query: Query, defaults: FormValues, own_values: Callable[[SimulationRequest], FormValues]
) -> FormValues:
    """Return what a page's form holds when it opens.

    With `edit` in the query, that is the stored request with this number, and `own_values` gives the page's
    own fields for it. Whatever the user has typed since comes on top.
    """
    if "edit" in query:
        number = whole_number(query_value(query, "edit"))
        request = simulations.read_request(actor, number)
        values = defaults | _shared_values(actor, request, number) | own_values(request)
    else:
        values = defaults | {"source": first_source(actor, query)}
    return values | context.draft.get({})


def one_line(value: Any) -> str:
    """Return a value as one line of YAML, which `parse_text` reads back as the same value."""
    in_list = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=_UNLIMITED_WIDTH)
    return in_list.strip().removeprefix("[").removesuffix("]")


def _shared_values(actor: Actor, request: SimulationRequest, number: int) -> FormValues:
    source = source_of_request(request, number)
    values: FormValues = {"source": source, "run-name": request.name}
    if trace := stored_trace(actor, request.trace):
        values["trace"] = trace_state(trace)
    if request.load != 1:
        values["load-multiple"] = number_text(request.load)
    try:
        start = cluster_of(read_source(actor, source, needs_traffic=False))
    except InputError:  # The cluster has gone, so no field can say what it changes. The summary says why.
        return values | _typed_values(request.set)
    return values | values_of_settings(request.set, start)


def values_of_settings(settings: dict[str, Any], start: ClusterSpec) -> FormValues:
    """Return form values that give these settings: fields where they can, and dotted keys for the rest."""
    values: FormValues = {}

    def made_by(candidate: FormValues) -> dict[str, Any]:
        return as_mapping(field_settings(candidate, start))

    for candidate in _candidates(settings):
        try:
            made = made_by(values | candidate)
        except InputError:
            continue
        is_new = made != made_by(values)
        if is_new and all(key in settings and settings[key] == value for key, value in made.items()):
            values |= candidate
    in_fields = made_by(values)
    return values | _typed_values({key: value for key, value in settings.items() if key not in in_fields})


def _candidates(settings: dict[str, Any]) -> list[FormValues]:
    """Return each field's value that might be behind the settings. Later fields depend on earlier ones."""
    candidates: list[FormValues] = [{"pools": name} for name in shape.POOL_SHAPES]
    candidates += [{"store": name} for name in shape.STORE_OPTIONS]
    model_candidates: list[FormValues] = []
    for field in SCENARIO_FIELDS:
        for key in field.keys(ROLES):
            if text := field.text_for(settings.get(key)):
                (model_candidates if field is MODEL else candidates).append({field.id: text})
    given_model = settings.get(MODEL.key)
    if isinstance(given_model, dict) and given_model.keys() == Model.model_fields.keys():
        model_candidates.append({"config": model_state("The uploaded config", validated(Model, given_model))})
    return candidates + model_candidates


def _typed_values(settings: dict[str, Any]) -> FormValues:
    values = {}
    lines = []
    for key, value in settings.items():
        if key == "workload.classes" and isinstance(value, list) and value:
            values["workload-classes"] = "\n".join(map(one_line, value))
        else:
            lines.append(f"{key}={one_line(value)}")
    return values | {"settings": "\n".join(lines)}
