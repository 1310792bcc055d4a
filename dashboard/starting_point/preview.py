"""Keeps the summary, the grey values, the visible pools and the offered keys in step with what is typed."""

from typing import Any

from dash import Output, State, callback, html, no_update

from dashboard import context
from dashboard.drafts import FormValues
from dashboard.forms import number_text
from dashboard.starting_point import shape
from dashboard.starting_point.fields import POLICY, PRECISION, SCENARIO_FIELDS, STORE_FIELDS, ScenarioField
from dashboard.starting_point.form import SHARED, FormKind, read_load
from dashboard.starting_point.reading import StartingPoint, applied_to, cluster_of
from dashboard.starting_point.refill import one_line
from dashboard.starting_point.refusals import in_form_words
from dashboard.starting_point.sources import Source, source_of_form
from dashboard.starting_point.summary import misfit, summary
from dashboard.widgets import capitalised
from twin.errors import InputError
from twin.specs.roles import ROLES
from twin.specs.scenario import Scenario
from twin.specs.setting_keys import SettingKey, setting_keys

OPTIONAL_IDS = ["pools", "store", *(field.id for field in SCENARIO_FIELDS)]
SHAPE_IDS = ("source", "pools", "store")
"""These controls decide which parts the scenario has."""


@callback(
    output={
        "summary": Output("summary", "children"),
        "placeholders": {element_id: Output(element_id, "placeholder") for element_id in OPTIONAL_IDS},
        "hidden_pools": {role: Output(f"{role}-pool", "hidden") for role in ROLES},
        "hardware": Output("own-hardware", "data"),
        "keys": Output("keys", "data"),
    },
    inputs={"values": SHARED.inputs, "kind": State("form-kind", "data")},
)
def preview(values: FormValues, kind: str) -> dict[str, Any]:
    try:
        source = source_of_form(context.actor.get(), values)
        outline = _outline(source, values)
    except InputError as error:
        return {
            "summary": _problem(str(error)),
            "placeholders": dict.fromkeys(OPTIONAL_IDS, ""),
            "hidden_pools": dict.fromkeys(ROLES, no_update),
            "hardware": no_update,
            "keys": [],
        }
    with_layout = kind != FormKind.PLAN  # The planner chooses the layout.
    point: StartingPoint | None
    try:
        with in_form_words(values):
            point = applied_to(source, values)
        load = read_load(values)
        problem = misfit(point.scenario) if with_layout else None
    except InputError as error:
        point = _without_the_unfinished(source, values)
        load = 1
        problem = str(error)
    scenario = point.scenario if point else outline
    lines = summary(scenario, point.trace, load, with_layout=with_layout) if point else None
    roles = shape.chosen_roles(values, cluster_of(source))
    return {
        "summary": [lines, _problem(problem)],
        "placeholders": _placeholders(scenario),
        "hidden_pools": {role: role not in roles for role in ROLES},
        "hardware": [pool.hardware.preset for pool in scenario.cluster.pools.values()],
        "keys": [_suggestion(each) for each in setting_keys(scenario)],
    }


def _without_the_unfinished(source: Source, values: FormValues) -> StartingPoint | None:
    """Read the form without the dotted keys, which may be half typed, and any file that is not there yet."""
    missing_files = [name for name in ("trace", "config") if "content" not in (values.get(name) or {})]
    try:
        return applied_to(source, values | dict.fromkeys(["settings", *missing_files]))
    except InputError:
        return None


def _suggestion(setting: SettingKey) -> dict[str, str]:
    value = "" if setting.value is None else one_line(setting.value).removesuffix(".0")
    return {"key": setting.key, "value": value, "description": setting.description}


def _outline(source: Source, values: FormValues) -> Scenario:
    """Return the source with the chosen pools and store, and with none of the other changes."""
    try:
        return applied_to(source, {name: values.get(name) for name in SHAPE_IDS}).scenario
    except InputError:  # A fault of the source may name a node of a pool that has gone.
        return applied_to(source, {}).scenario


def _problem(message: str | None) -> html.P | None:
    if message is None:
        return None
    return html.P(capitalised(message), className="problem")


def _placeholders(scenario: Scenario) -> dict[str, str]:
    """Return the value that holds for each field, which the field shows while it is empty."""
    cluster = scenario.cluster
    data = scenario.model_dump(mode="json")
    for role in cluster.pools:
        data["cluster"][role] |= vars(cluster.layout(role))
    placeholders = {field.id: _value_text(field, data, scenario) for field in SCENARIO_FIELDS}
    placeholders[PRECISION.id] = cluster.precision or cluster.model.precision
    placeholders[POLICY.id] = (POLICY.options or {})[scenario.policy.preset]
    placeholders["pools"] = shape.POOL_SHAPES[shape.shape_of(cluster)].label
    placeholders["store"] = shape.STORE_OPTIONS["shared" if cluster.store else "none"]
    if cluster.store is None:
        placeholders |= {field.id: "no store" for field in STORE_FIELDS}
    elif cluster.store.capacity_gb is None:
        placeholders["store-size"] = "unlimited"
    if not (cluster.prefill and scenario.policy.uses_buffers):
        placeholders["buffer"] = "not used"
    return placeholders


def _value_text(field: ScenarioField, data: dict[str, Any], scenario: Scenario) -> str:
    texts = []
    for key in field.keys(scenario.cluster.pools):
        value: Any = data
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if isinstance(value, dict):
            texts.append(value["preset"] or "custom")
        elif value is not None:
            texts.append(value if isinstance(value, str) else number_text(value))
    return " and ".join(dict.fromkeys(texts))
