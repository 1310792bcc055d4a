"""What a form can start from. A source is written as its kind and its name, such as `cluster demo`."""

from contextlib import suppress
from typing import Any, NamedTuple

from django.db.models import QuerySet

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.predictions import services as predictions
from controlplane.whatif import choices, uploads
from controlplane.whatif import services as simulations
from controlplane.whatif.schemas import UploadedTrace
from dashboard.drafts import FormValues, text_of
from dashboard.query import Query, query_value, whole_number
from twin import catalog
from twin.analysis.observation import TooLittleTraffic
from twin.errors import InputError
from twin.schema import brief
from twin.specs.changes import ScenarioData, as_given, with_preset_filled_in
from twin.specs.simulation_request import SimulationRequest

DEFAULT_PRESET = "h200-colocated"
"""Most fleets are colocated, so this preset needs the fewest changes to describe one."""
MAX_CLUSTERS_TRIED = 4


class Source(NamedTuple):
    name: str
    """A result's title calls the source this."""
    scenario: ScenarioData
    request_keys: dict[str, Any]
    """These keys of a `SimulationRequest` name the source."""
    trace: UploadedTrace | None = None
    """An earlier result's choice plays this trace, unless the form has another."""


def source_options(actor: Actor, selected: str) -> dict[str, str]:
    """Return the label of each live cluster that has a twin, of each preset, and of the selected source."""
    options = {}
    for name in _clusters_with_twins(actor).values_list("name", flat=True):
        options[f"cluster {name}"] = f"{name}, as it is now"
    for name in catalog.entries("scenarios"):
        options[f"scenario {name}"] = f"the preset {name}"
    if selected in options:
        return options
    return {selected: _label_of_other(actor, selected)} | options


def first_source(actor: Actor, query: Query) -> str:
    """Return the source that the query names, by `cluster` or by `run` and `choice`, or else a default."""
    if "choice" in query:
        return f"choice {query_value(query, 'run')} {query_value(query, 'choice')}"
    if "cluster" in query:
        return f"cluster {query_value(query, 'cluster')}"
    for cluster in _clusters_with_twins(actor).filter(simulated=False)[:MAX_CLUSTERS_TRIED]:
        with suppress(InputError):  # A cluster that serves nothing yet would open the form on an error.
            predictions.observe_now(actor, cluster.name)
            return f"cluster {cluster.name}"
    return f"scenario {DEFAULT_PRESET}"


def source_of_request(request: SimulationRequest, number: int) -> str:
    """Return the source from which the stored simulation with this number started."""
    if request.cluster:
        return f"cluster {request.cluster}"
    return f"scenario {request.scenario}" if isinstance(request.scenario, str) else f"run {number}"


def source_of_form(actor: Actor, values: FormValues) -> Source:
    return read_source(actor, text_of(values, "source"), needs_traffic=not values.get("trace"))


def read_source(actor: Actor, source: str, needs_traffic: bool = True) -> Source:
    match source.split():
        case ["cluster", name]:
            try:
                observation = predictions.observe_now(actor, name, needs_traffic)
            except TooLittleTraffic as error:
                raise InputError(f"{error}. Upload a trace, or start from a preset.") from None
            return Source(name, brief(observation.scenario), {"cluster": name})
        case ["scenario", name]:
            return Source(name, with_preset_filled_in({"preset": name}), {"scenario": name})
        case ["choice", number, position]:
            choice = choices.get(actor, whole_number(number), whole_number(position))
            scenario = as_given(choice.scenario)
            trace = uploads.describe(choice.trace) if choice.trace else None
            name = f"“{choice.label}” of #{number}" if choice.label else f"The run of #{number}"
            return Source(name, scenario, {"scenario": scenario}, trace)
        case ["run", number]:
            given = simulations.read_request(actor, whole_number(number)).scenario
            if isinstance(given, dict):
                return Source(
                    f"The starting point of #{number}", with_preset_filled_in(given), {"scenario": given}
                )
    raise InputError("Start from: choose a cluster or a preset")


def stored_trace(actor: Actor, number: int | None) -> UploadedTrace | None:
    return None if number is None else uploads.describe(uploads.get(actor, number))


def _clusters_with_twins(actor: Actor) -> QuerySet[Cluster]:
    return clusters.every(actor).exclude(serving=None)


def _label_of_other(actor: Actor, source: str) -> str:
    kind, _, name = source.partition(" ")
    return f"{name}, which has no twin" if kind == "cluster" else read_source(actor, source).name
