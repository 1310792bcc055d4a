"""The dotted keys of a scenario, which assets/completion.js offers while one is typed."""

from collections.abc import Iterator
from typing import Any, TypedDict

from dashboard.forms import number_text
from twin.schema import Preset, Spec
from twin.specs.scenario import Scenario
from twin.specs.study import as_typed

LEFT_OUT = ("trace", "observed", "fit", "warnings", "attention", "quantisation", "faults")
"""These hold files, measurements or long lists, which nobody types on one line."""


class KeyEntry(TypedDict):
    key: str
    value: str
    """The starting point has this value."""
    description: str


def key_entries(scenario: Scenario) -> list[KeyEntry]:
    """Return the scenario's keys, with the shallowest first."""
    return sorted(_entries(scenario, prefix=""), key=lambda entry: entry["key"].count("."))


def _entries(spec: Spec, prefix: str) -> Iterator[KeyEntry]:
    for name, field in type(spec).model_fields.items():
        value = getattr(spec, name)
        key = f"{prefix}{name}"
        if name in LEFT_OUT or (name == "preset" and isinstance(spec, Preset)):
            continue
        if name == "classes":
            for each in value:
                yield from _entries(each, f"{key}.{each.name}.")
            continue
        if isinstance(value, Preset):
            yield KeyEntry(key=key, value=value.preset or "", description=f"One of the {value.kind}, by name.")
        if isinstance(value, Spec):
            yield from _entries(value, f"{key}.")
        else:
            yield KeyEntry(key=key, value=_value_text(value), description=field.description or "")


def _value_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return number_text(value)
    return as_typed(list(value) if isinstance(value, tuple) else value)
