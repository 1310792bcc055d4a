"""Reads the shared form: what it starts from, what it changes, and the scenario that results."""

from typing import Any, NamedTuple

from controlplane.access.actors import Actor
from controlplane.whatif.schemas import UploadedTrace
from dashboard.drafts import FormValues
from dashboard.starting_point.settings import (
    Setting,
    as_mapping,
    require_choices_hold,
    require_effect,
    settings_of,
)
from dashboard.starting_point.sources import Source, source_of_form
from dashboard.starting_point.trace_file import uploaded_trace
from twin.errors import validated
from twin.specs.changes import changed, changes_of
from twin.specs.cluster import ClusterSpec
from twin.specs.scenario import Scenario


class StartingPoint(NamedTuple):
    source: Source
    trace: UploadedTrace | None
    settings: list[Setting]
    scenario: Scenario
    """This is the source's scenario with the trace and the settings."""

    @property
    def request_keys(self) -> dict[str, Any]:
        trace_id = self.trace.id if self.trace else None
        return self.source.request_keys | {"trace": trace_id, "set": as_mapping(self.settings)}


def read_form(actor: Actor, values: FormValues) -> StartingPoint:
    return applied_to(source_of_form(actor, values), values)


def applied_to(source: Source, values: FormValues) -> StartingPoint:
    trace = uploaded_trace(values) or source.trace
    settings = settings_of(values, cluster_of(source))
    changes = changes_of(as_mapping(settings))
    data = changed(source.scenario, changes, trace.name if trace else None, keeps_pace=True)
    scenario = validated(Scenario, data)
    require_choices_hold(values, scenario.cluster)
    require_effect(values, scenario.cluster)
    return StartingPoint(source, trace, settings, scenario)


def cluster_of(source: Source) -> ClusterSpec:
    return validated(ClusterSpec, source.scenario.get("cluster"))
