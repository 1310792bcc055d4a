"""A study is a what-if: one scenario, with some of its settings varied."""

from collections.abc import Iterator
from itertools import product
from math import prod
from textwrap import shorten
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from twin.errors import InputError, explained_pattern, validated
from twin.schema import Spec
from twin.specs.changes import as_given, changed, changes_of
from twin.specs.load_multiple import LoadMultiple, with_load
from twin.specs.scenario import Scenario

MAX_RUNS = 256
MAX_VALUE_CHARS = 400
"""A message shortens a value to this length, and marks the place."""
_KEY_PATTERN = explained_pattern(r"^\w+(\.[\w-]+){0,7}$", "Write a dotted key, such as workload.agents")
Key = Annotated[str, Field(pattern=_KEY_PATTERN, max_length=120)]
LOAD_KEY = "load"
"""A sweep takes this key too, whose values are multiples of the scenario's load."""
BASELINE_SETTINGS = {"baseline": True}
"""These stand for the settings of the point that has none of a what-if's changes."""


class SweepPoint(NamedTuple):
    settings: dict[str, Any]
    scenario: Scenario

    @property
    def is_baseline(self) -> bool:
        return self.settings == BASELINE_SETTINGS


class Variation(Spec):
    vary: dict[Key, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, max_length=8, description="Run every combination of these values of dotted keys, or of `load`."
    )
    seeds: int = Field(1, ge=1, le=32)
    find_capacity: bool = Field(
        False, description="Search each point for the highest load that meets the SLO."
    )

    @field_validator("vary")
    @classmethod
    def _without_repeats(cls, vary: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """A value that is given twice is run once, or its runs would pass for two seeds."""
        return {key: list({repr(each): each for each in values}.values()) for key, values in vary.items()}

    @model_validator(mode="after")
    def _is_small_enough(self) -> Self:
        runs = self.seeds * prod(len(values) for values in self.vary.values())
        if runs > MAX_RUNS:
            raise ValueError(
                f"that is {runs:,} runs, and the most is {MAX_RUNS}; vary less, or use fewer seeds"
            )
        return self


class _Load(Spec):
    load: LoadMultiple = 1


class Study(Variation):
    scenario: Scenario
    load: LoadMultiple = Field(1, exclude_if=lambda load: load == 1)
    """Every point has this many times the load that the scenario and its own settings give it."""
    baseline: Scenario | None = Field(None, exclude_if=lambda baseline: baseline is None)

    def points(self) -> list[SweepPoint]:
        """Return a point for the baseline and for each combination of values, with each seed."""
        baseline = [SweepPoint(dict(BASELINE_SETTINGS), self.baseline)] if self.baseline else []
        points = []
        for settings, scenario in [*baseline, *self.combinations()]:
            if not set(scenario.workload.traces) <= set(self.scenario.workload.traces):
                raise InputError(f"{label_of(settings)}: the trace cannot be varied")
            points += [SweepPoint(settings, _with_later_seed(scenario, later)) for later in range(self.seeds)]
        return points

    def combinations(self) -> Iterator[SweepPoint]:
        """Yield a point for each combination of values, with its first seed."""
        base = as_given(self.scenario)
        for values in product(*self.vary.values()):
            settings = dict(zip(self.vary, values, strict=True))
            label = label_of(settings)
            scenario = validated(Scenario, changed(base, changes_of(_scenario_settings(settings))), label)
            own_load = validated(_Load, {LOAD_KEY: settings.get(LOAD_KEY, 1)}).load
            yield SweepPoint(settings, with_load(scenario, self.load * own_load))


def _scenario_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out the load, and any setting inside a part that this point removes, which would put it back."""
    removed = tuple(f"{key}." for key, value in settings.items() if says_none(value))
    return {key: value for key, value in settings.items() if key != LOAD_KEY and not key.startswith(removed)}


def says_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() == "none")


def _with_later_seed(scenario: Scenario, later: int) -> Scenario:
    """The first seed plays a trace as it is. Later ones resample it, or they would all play the same."""
    if not later:
        return scenario
    workload = scenario.workload
    parts = [part.model_copy(update={"resample": part.trace is not None}) for part in workload.parts]
    workload = workload.model_copy(update={"classes": tuple(parts)}) if workload.classes else parts[0]
    return scenario.model_copy(update={"seed": scenario.seed + later, "workload": workload})


def short_key(key: str) -> str:
    """Return a key without its section, as `decode.nodes` or `rollouts.agents`. The SLO's keys keep it."""
    section, _, within_section = key.partition(".")
    if section == "slo":
        return key
    return within_section.removeprefix("classes.") or key


def label_of(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={shorten(as_typed(value), MAX_VALUE_CHARS)}" for key, value in settings.items())


def as_typed(value: Any) -> str:
    """Return a setting's value as a user would type it, such as `{prefill: none, decode: none}`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_typed, value)) + "]"
    return "none" if value is None else str(value)
