"""A study is a what-if: one scenario, with some of its settings varied."""

from itertools import product
from math import prod
from textwrap import shorten
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from twin.errors import InputError, explained_pattern, validated
from twin.schema import Spec
from twin.specs.changes import as_given, changed, changes_of
from twin.specs.scenario import Scenario

MAX_RUNS = 256
MAX_VALUE_CHARS = 400
"""A message shortens a value to this length, and marks the place."""
_KEY_PATTERN = explained_pattern(r"^\w+(\.[\w-]+){0,7}$", "Write a dotted key, such as workload.agents")
Key = Annotated[str, Field(pattern=_KEY_PATTERN, max_length=120)]


class SweepPoint(NamedTuple):
    settings: dict[str, Any]
    scenario: Scenario


class Variation(Spec):
    vary: dict[Key, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, max_length=8, description="Run every combination of these values of dotted keys."
    )
    seeds: int = Field(1, ge=1, le=32)
    find_capacity: bool = Field(
        False, description="Search each point for the highest load that meets the SLO."
    )

    @model_validator(mode="after")
    def _is_small_enough(self) -> Self:
        runs = self.seeds * prod(len(values) for values in self.vary.values())
        if runs > MAX_RUNS:
            raise ValueError(
                f"that is {runs:,} runs, and the most is {MAX_RUNS}; vary less, or use fewer seeds"
            )
        return self


class Study(Variation):
    scenario: Scenario

    def points(self) -> list[SweepPoint]:
        """Return a point for each combination of values, and each seed."""
        points = []
        base = as_given(self.scenario)
        for values in product(*self.vary.values()):
            settings = dict(zip(self.vary, values, strict=True))
            scenario = validated(Scenario, changed(base, changes_of(settings)), label_of(settings))
            if not set(scenario.workload.traces) <= set(self.scenario.workload.traces):
                raise InputError(f"{label_of(settings)}: the trace cannot be varied")
            seeds = range(scenario.seed, scenario.seed + self.seeds)
            points += [SweepPoint(settings, scenario.model_copy(update={"seed": seed})) for seed in seeds]
        return points


def label_of(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={shorten(as_typed(value), MAX_VALUE_CHARS)}" for key, value in settings.items())


def as_typed(value: Any) -> str:
    """Return a setting's value as a user would type it, such as `{prefill: none, decode: none}`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_typed, value)) + "]"
    return "none" if value is None else str(value)
