"""Turns the form's values into the settings of a request, and refuses those that disagree."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dashboard.drafts import FormValues, text_of
from dashboard.forms import non_blank_lines
from dashboard.starting_point import shape
from dashboard.starting_point.fields import (
    MEMORY_FIELDS,
    MODEL,
    POOL_FIELDS,
    PRECISION,
    SCENARIO_FIELDS,
    SETTINGS_LABEL,
    STORE_FIELDS,
)
from dashboard.starting_point.model_file import CONFIG_LABEL, uploaded_model
from twin.errors import InputError
from twin.io.text import parse_setting, parse_text
from twin.schema import merged
from twin.specs.cluster import ClusterSpec
from twin.specs.study import as_typed

CLASSES_LABEL = "Workload classes"


class Setting(NamedTuple):
    key: str
    value: Any
    label: str
    """The setting comes from the field with this label."""
    is_implied: bool = False
    """The user did not give this value, so any other setting may change it."""


def settings_of(values: FormValues, start: ClusterSpec) -> list[Setting]:
    """Return the form's settings in the order in which to apply them. Two that disagree are refused."""
    settings = [*field_settings(values, start), *_class_settings(values), *_typed_settings(values)]
    _require_agreement(settings)
    # A whole, such as a pool's hardware, replaces its parts, so it must come before a setting of one.
    return sorted(settings, key=lambda setting: setting.key.count("."))


def field_settings(values: FormValues, start: ClusterSpec) -> list[Setting]:
    """Return what the fields set, without the lines of dotted keys and of classes."""
    roles = shape.chosen_roles(values, start)
    settings = [
        Setting(key, value, shape.POOLS_LABEL, is_implied=value != "none")
        for key, value in shape.pool_settings(roles, start).items()
    ]
    for key, value in shape.store_settings(text_of(values, "store"), start).items():
        settings.append(Setting(key, value, shape.STORE_LABEL, is_implied=value != "none"))
    settings += _model_settings(values, start)
    for field in SCENARIO_FIELDS:
        text = text_of(values, field.id)
        if text and field is not MODEL:
            settings += [Setting(key, field.value_of(text), field.full_label) for key in field.keys(roles)]
    return settings


def require_choices_hold(values: FormValues, cluster: ClusterSpec) -> None:
    """Refuse changes that overrule a choice which sets nothing, since the starting point already has it."""
    outcomes = {
        "pools": (shape.POOLS_LABEL, shape.shape_of(cluster)),
        "store": (shape.STORE_LABEL, "shared" if cluster.store else "none"),
        MODEL.id: (MODEL.label, cluster.model.preset),
    }
    for element_id, (label, outcome) in outcomes.items():
        chosen = text_of(values, element_id)
        if chosen and chosen != outcome:
            raise InputError(f"{label} says {chosen}, but another change makes it {outcome}; keep only one")


def require_effect(values: FormValues, cluster: ClusterSpec) -> None:
    """Refuse a field that the resulting cluster has no use for."""
    if not cluster.store:
        for field in STORE_FIELDS:
            if text_of(values, field.id):
                raise InputError(
                    f"{field.label} has no effect without a shared store; empty it, or choose a store"
                )
    for field in MEMORY_FIELDS:
        if text_of(values, field.id) and not field.keys(cluster.pools):
            raise InputError(f"{field.label} has no effect without a {field.pools[0]} pool; empty it")
    if cluster.model.experts:
        return
    for role in cluster.pools:
        for field in POOL_FIELDS[role]:
            is_for_experts = field.key.rpartition(".")[2] in ("dp", "ep")
            if is_for_experts and text_of(values, field.id) not in ("", "1"):
                raise InputError(
                    f"{field.full_label} has no effect, since the model has no experts and each engine of "
                    "TP GPUs is a replica of its own; empty it"
                )


def require_not_varied(settings: Iterable[Setting], label_by_varied_key: dict[str, str]) -> None:
    for setting in settings:
        if setting.key in label_by_varied_key and not setting.is_implied:
            raise InputError(
                f"{setting.label} and {label_by_varied_key[setting.key]} both give {setting.key}; "
                "leave it out of one of them"
            )


def _model_settings(values: FormValues, start: ClusterSpec) -> list[Setting]:
    """Return the new model. It is served in its checkpoint's precision, unless the form gives another."""
    name = text_of(values, MODEL.id)
    uploaded = uploaded_model(values)
    if name and uploaded:
        raise InputError(f"{MODEL.label} and {CONFIG_LABEL} each give a model; clear one of them")
    if uploaded:
        settings = [Setting(MODEL.key, uploaded.model_dump(mode="json"), CONFIG_LABEL, is_implied=True)]
    elif name and name != start.model.preset:
        settings = [Setting(MODEL.key, name, MODEL.label)]
    else:
        return []
    if start.precision:
        settings.append(Setting(PRECISION.key, None, MODEL.label, is_implied=True))
    return settings


def _class_settings(values: FormValues) -> list[Setting]:
    lines = non_blank_lines(CLASSES_LABEL, values.get("workload-classes"))
    classes = [parse_text(line, CLASSES_LABEL) for line in lines]
    return [Setting("workload.classes", classes, CLASSES_LABEL)] if classes else []


def _typed_settings(values: FormValues) -> list[Setting]:
    lines = non_blank_lines(SETTINGS_LABEL, values.get("settings"))
    return [Setting(*parse_setting(line, SETTINGS_LABEL), SETTINGS_LABEL) for line in lines]


def _require_agreement(settings: list[Setting]) -> None:
    _require_one_value_a_key(settings)
    for whole in settings:
        for other in settings:
            is_replaced_by_name = other.key == whole.key and isinstance(other.value, str)
            if whole.label == CONFIG_LABEL and is_replaced_by_name:
                raise InputError(f"{CONFIG_LABEL} and {other.label} each give a model; clear one of them")
            if whole.value == "none" and other.key.startswith(f"{whole.key}."):
                raise InputError(
                    f"{whole.label} removes {whole.key}, but {other.label} sets a part of it; keep only one"
                )


def _require_one_value_a_key(settings: list[Setting]) -> None:
    first_by_key: dict[str, Setting] = {}
    for setting in settings:
        if setting.is_implied:
            continue
        for key, value in _leaves(setting.key, setting.value):
            first = first_by_key.setdefault(key, Setting(key, value, setting.label))
            if first.value != value:
                raise InputError(
                    f"{first.label} sets {key} to {as_typed(first.value):.80}, but {setting.label} "
                    f"sets it to {as_typed(value):.80}; keep one of them"
                )


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each single value in a setting, with its dotted key. `a.preset=b` is the same as `a=b`."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(f"{key}.{name}", item)
    else:
        yield (key if key == "workload.preset" else key.removesuffix(".preset")), value


def as_mapping(settings: Iterable[Setting]) -> dict[str, Any]:
    """Return the settings by their keys. Two mappings that are given for one key are laid over each other."""
    mapping: dict[str, Any] = {}
    for setting in settings:
        earlier = mapping.get(setting.key)
        mapping[setting.key] = merged(earlier, setting.value)
    return mapping
