"""The policy form. Its fields come from the policy's spec, so a new switch appears here by itself."""

from types import NoneType
from typing import Any, Literal, get_args, get_origin

from dash import html

from dashboard.cluster.policy_switch import presets_for
from dashboard.forms import dropdown, field, text_input
from dashboard.widgets import grid
from twin.errors import validated
from twin.schema import Spec
from twin.specs.idle_keys import PAIR_SWITCHES
from twin.specs.isolation import Isolation
from twin.specs.policy import EngineSettings, FabricSettings, Policy, SchedulerSettings
from twin.telemetry.shape import ClusterShape

SIMULATION_ONLY = {"free_io"}
"""A live cluster refuses these switches, so the form leaves them out."""
READ_SWITCHES = ("second_path", "read_by", "split_reads", "read_ahead_s", "alpha_s")
"""These switches act only on reads from a store."""
TYPING_PAUSE_S = 0.3

_SETTINGS_BY_TITLE: dict[str, type[Spec]] = {
    "Scheduler": SchedulerSettings,
    "Engines": EngineSettings,
    "Fabric": FabricSettings,
}
SWITCHES_BY_GROUP = {
    title: [switch for switch in settings.model_fields if switch not in SIMULATION_ONLY]
    for title, settings in _SETTINGS_BY_TITLE.items()
}
SWITCHES = [switch for group in SWITCHES_BY_GROUP.values() for switch in group]
PRESET_SWITCHES = [switch for switch in SWITCHES if switch not in Isolation.model_fields]
"""Choosing a preset resets these switches. The others describe how the hosts are configured."""
CONTROL_IDS = {"preset": "preset"} | {switch: f"switch-{switch}" for switch in SWITCHES}


def idle_switches(shape: ClusterShape | None, has_classes: bool) -> set[str]:
    """Return the switches to which a cluster gives nothing to act on. An unknown shape hides none."""
    if shape is None:
        return set()
    has_colocated = "colocated" in shape.roles
    idle: set[str] = set()
    if not shape.is_disaggregated:
        idle.update(PAIR_SWITCHES)
    if not shape.has_store:
        idle.update(READ_SWITCHES)
    if not has_colocated:
        idle.add("peer_cache")
    if not (has_colocated and shape.is_disaggregated):
        idle.add("disaggregate_tokens")
    if not has_classes:
        idle.add("class_overtakes")
    return idle


def policy_fields(policy: Policy, shape: ClusterShape | None, idle: set[str]) -> list[Any]:
    """Return the form. An idle switch is hidden, and keeps its value."""
    preset_field = field(
        "Preset",
        dropdown("preset", presets_for(shape, policy.preset), policy.preset),
        "Choosing a preset resets the switches, except the fabric's QoS values.",
    )
    parts: list[Any] = [grid(preset_field)]
    for title, switches in SWITCHES_BY_GROUP.items():
        fields = [
            html.Div(_switch_field(switch, getattr(policy, switch)), hidden=switch in idle)
            for switch in switches
        ]
        parts += [html.H3(title), grid(*fields, kind="fields")]
    return parts


def parse_form(values: dict[str, str]) -> Policy:
    """Return the policy that the form holds. The values have the keys of `CONTROL_IDS`."""
    return validated(Policy, {key: text.strip() or None for key, text in values.items()})


def form_text(value: object) -> str:
    """Return a switch's value as its control holds it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value)


def display_text(value: object) -> str:
    """Return a switch's value as a table shows it."""
    return form_text(value) or "no limit"


def _switch_field(switch: str, value: object) -> html.Div:
    spec = Policy.model_fields[switch]
    control = _control(CONTROL_IDS[switch], spec.annotation, form_text(value))
    return field(switch, control, spec.description or "")


def _control(control_id: str, annotation: object, text: str) -> Any:
    if annotation is bool:
        return dropdown(control_id, ["on", "off"], text)
    if get_origin(annotation) is Literal:
        return dropdown(control_id, list(get_args(annotation)), text)
    is_optional = NoneType in get_args(annotation)
    return text_input(
        control_id, text, debounce=TYPING_PAUSE_S, placeholder="no limit" if is_optional else ""
    )
