"""The policy form. Its fields come from the policy's spec, so a new switch appears here by itself."""

from collections.abc import Mapping
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from dash import Input, Output, State, clientside_callback, dcc, html, set_props

from dashboard.cluster.policy_switch import PRESETS, presets_for
from dashboard.forms import dropdown, field, number_text, text_input
from dashboard.widgets import grid
from twin.errors import validated
from twin.schema import Spec
from twin.specs.idle_keys import PAIR_SWITCHES
from twin.specs.isolation import Isolation
from twin.specs.policy import EngineSettings, FabricSettings, Policy, SchedulerSettings
from twin.telemetry.shape import ClusterShape

SIMULATION_ONLY = {"free_io"}
"""A live cluster refuses these switches, so the form leaves them out."""
QOS_VALUES = set(Isolation.model_fields)
"""These describe how the hosts are configured. The Fabric page edits them, and the form carries them over."""
READ_SWITCHES = ("second_path", "read_by", "split_reads", "read_ahead_s", "alpha_s")
"""These switches act only on reads from a store."""

_SETTINGS_BY_TITLE: dict[str, type[Spec]] = {
    "Scheduler": SchedulerSettings,
    "Engines": EngineSettings,
    "Fabric": FabricSettings,
}
SWITCHES_BY_GROUP = {
    title: [switch for switch in settings.model_fields if switch not in SIMULATION_ONLY | QOS_VALUES]
    for title, settings in _SETTINGS_BY_TITLE.items()
}
SWITCHES = [switch for group in SWITCHES_BY_GROUP.values() for switch in group]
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


def policy_fields(cluster_name: str, policy: Policy, shape: ClusterShape | None, idle: set[str]) -> list[Any]:
    """Return the form. An idle switch is hidden, and keeps its value."""
    preset_field = field(
        "Preset",
        dropdown("preset", presets_for(shape, policy.preset), policy.preset),
        "Choosing a preset resets the switches below.",
    )
    switch_texts = {preset: _preset_texts(preset) for preset in PRESETS}
    parts: list[Any] = [
        dcc.Store(id="preset-switches", data=switch_texts),
        dcc.Store(id="filled-preset", data=policy.preset),
        grid(preset_field),
    ]
    for title, switches in SWITCHES_BY_GROUP.items():
        fields = [
            html.Div(_switch_field(switch, getattr(policy, switch)), hidden=switch in idle)
            for switch in switches
        ]
        parts += [html.H3(title), grid(*fields, kind="fields")]
    fabric_link = dcc.Link("Fabric page", href=f"/clusters/{cluster_name}/fabric")
    parts.append(html.Small(["The QoS values stay as they are. Edit them on the ", fabric_link, "."]))
    return parts


# This runs in the browser, so that Apply cannot be pressed between the choice and the reset.
clientside_callback(
    """(preset, filledPreset, textsByPreset) => {
        if (preset === filledPreset) throw dash_clientside.PreventUpdate;
        return [preset, ...textsByPreset[preset]];
    }""",
    [Output("filled-preset", "data"), *(Output(CONTROL_IDS[switch], "value") for switch in SWITCHES)],
    Input("preset", "value"),
    State("filled-preset", "data"),
    State("preset-switches", "data"),
    prevent_initial_call=True,
)


def fill(values: Mapping[str, Any]) -> None:
    """From a callback, put a policy's values into the form. Its preset does not then reset the switches."""
    set_props("filled-preset", {"data": values["preset"]})
    for key, control_id in CONTROL_IDS.items():
        set_props(control_id, {"value": form_text(values[key])})


def parse_form(values: dict[str, str], drawn_from: Policy) -> Policy:
    """Return the form's policy, with the QoS values of the one it was drawn from.

    The values have the keys of `CONTROL_IDS`.
    """
    typed = {key: text.strip() or None for key, text in values.items()}
    return validated(Policy, drawn_from.model_dump(include=QOS_VALUES) | typed)


def _preset_texts(preset: str) -> list[str]:
    policy = Policy(preset=preset)
    return [form_text(getattr(policy, switch)) for switch in SWITCHES]


def form_text(value: object) -> str:
    """Return a switch's value as its control holds it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return number_text(value)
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
    return text_input(control_id, text, placeholder="no limit" if is_optional else "")
