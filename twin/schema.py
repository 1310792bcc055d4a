"""The bases of specs and messages. A spec is frozen and strict about keys, and may start from a preset."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationInfo, model_validator

from twin import catalog
from twin.errors import InputError, explained_pattern

Count = Annotated[int, Field(ge=1, le=100_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=100_000_000)]
Positive = Annotated[float, Field(ge=1e-9, le=1e15)]
NonNegative = Annotated[float, Field(ge=0, le=1e18)]
Share = Annotated[float, Field(gt=0, le=1)]
NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
_NAME_RULE = "Use up to 63 letters, digits, dots, hyphens and underscores, with a letter or a digit first"
Name = Annotated[str, Field(pattern=explained_pattern(f"^{NAME_PATTERN}$", _NAME_RULE))]
MAX_DETAIL_CHARACTERS = 300
Text = Annotated[str, StringConstraints(max_length=MAX_DETAIL_CHARACTERS, pattern=r"^[^\x00]*$")]
MAYBE_NEWER = "maybe newer"
"""This validation context says that the data may come from a later version, so unknown keys are dropped."""


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        if info.context == MAYBE_NEWER:
            return {key: value for key, value in data.items() if key in cls.model_fields}
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r:.60}; {cls.advice_on_unknown_key(key)}")
        return data

    @classmethod
    def advice_on_unknown_key(cls, key: object) -> str:
        choices = get_close_matches(str(key), cls.model_fields, n=1) or cls.model_fields
        return f"did you mean {', '.join(choices)}?"


class Message(BaseModel):
    """Unknown keys are ignored, so that either end of the socket can be upgraded first."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False, defer_build=True)


class Preset(Spec):
    """A preset is written as a catalog name, as `{preset: name, key: override}`, or in full."""

    kind: ClassVar[str]
    """The presets are in the catalog file of this name."""
    preset: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"preset": data}
        name = data.get("preset") if isinstance(data, dict) else None
        if not isinstance(name, str):
            return data
        return merged(catalog.entry(cls.kind, name), data | {"preset": name.lower()})


def merged(base: Any, override: Any) -> Any:
    """Return `override` laid over `base`, mapping by mapping. A catalog name stands for its entry."""
    if not isinstance(override, dict):
        return override
    if isinstance(base, list | tuple) and base:
        return _merged_by_name(base, override)
    if isinstance(base, str) and base.lower() != "none":
        base = {"preset": base}
    elif isinstance(base, Spec):
        base = base.model_dump()
    if not isinstance(base, dict):
        return override
    return base | {key: merged(base.get(key), value) for key, value in override.items()}


def _merged_by_name(items: Sequence[Any], override: dict[str, Any]) -> Any:
    """Change the items of a list by their names, as in `workload.classes.NAME.agents`. None removes one."""
    mappings = [item.model_dump() if isinstance(item, Spec) else item for item in items]
    if not all(isinstance(item, dict) and "name" in item for item in mappings):
        return override
    names = [str(item["name"]) for item in mappings]
    for name in override:
        if name not in names:
            raise InputError(f"nothing is named {name!r:.60}; the names are {', '.join(names)}")
    changed = [merged(item, override.get(name, {})) for name, item in zip(names, mappings, strict=True)]
    return [item for item in changed if item not in (None, "none")]


def with_settings(base: Any, settings: Mapping[str, Any]) -> Any:
    """Return `base` with each setting's value laid over it at the setting's dotted key."""
    for key, value in settings.items():
        base = merged(base, nested(key, value))
    return base


def nested(key: str, value: Any) -> dict[str, Any]:
    """Return the mapping that a dotted key stands for: `a.b` gives `{"a": {"b": value}}`."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def brief(value: Any) -> Any:
    """Return a spec as JSON, without what its preset already says. Changing the preset then changes those."""
    if isinstance(value, tuple):
        return [brief(item) for item in value]
    if not isinstance(value, Spec):
        return value
    fields = dict(value)
    if isinstance(value, Preset) and value.preset:
        from_preset = dict(type(value)(preset=value.preset))
        fields = {key: item for key, item in fields.items() if key == "preset" or item != from_preset[key]}
    return {key: brief(item) for key, item in fields.items()}
