"""The controls of the shared form, in their cards, and the frame that a page puts its own cards into."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any
from uuid import uuid4

from dash import ClientsideFunction, Input, clientside_callback, dcc, html

from controlplane.access.actors import Actor
from dashboard.drafts import FormPart, FormValues, text_of
from dashboard.forms import dropdown, field, optional_dropdown, parse_number, text_area, text_input
from dashboard.starting_point import fields, shape
from dashboard.starting_point.fields import ScenarioField
from dashboard.starting_point.model_file import model_picker
from dashboard.starting_point.settings import CLASSES_LABEL
from dashboard.starting_point.sources import source_options
from dashboard.starting_point.trace_file import trace_picker
from dashboard.widgets import card, grid, stack
from twin.specs.roles import ROLES, Role

LOAD_LABEL = "Load (a multiple)"
MAX_LOAD = 1000
EXAMPLE_CLASSES = (
    "{name: people, priority: 1, trace: uploaded, slo: {ttft_s: 2}}\n"
    "{name: rollouts, preset: agent-64k, agents: 512, duration_s: 600}"
)
SHARED = FormPart(
    ["source", "pools", "store", "load-multiple", "workload-classes", "settings"]
    + [each.id for each in fields.SCENARIO_FIELDS],
    stores=["trace", "config"],
)
NAME = FormPart(["run-name"])


class FormKind(StrEnum):
    ADVICE = "advice"
    WHAT_IF = "what-if"
    PLAN = "plan"


FLEET_TITLES = {
    FormKind.ADVICE: "Today's fleet",
    FormKind.WHAT_IF: "Change the fleet",
    FormKind.PLAN: "Model and store",
}
SUMMARY_TITLES = {
    FormKind.ADVICE: "Today",
    FormKind.WHAT_IF: "What will run",
    FormKind.PLAN: "What to plan for",
}
_LOAD_IDS = {"load-multiple", "workload-classes"}
_LAYOUT_IDS = {"pools", fields.DRAFT_TOKENS.id} | {
    each.id for group in [fields.MEMORY_FIELDS, *fields.POOL_FIELDS.values()] for each in group
}
_CHOSEN_BY_THE_PLANNER = _LAYOUT_IDS | {"precision", "storage-nics", "policy"}
UNUSED_IDS = {
    FormKind.ADVICE: _LOAD_IDS,
    FormKind.WHAT_IF: set(),
    FormKind.PLAN: _LOAD_IDS | _CHOSEN_BY_THE_PLANNER,
}
"""A page hides these fields, unless the request that is being edited has filled them."""


def form_page(
    actor: Actor, kind: FormKind, values: FormValues, own_cards: list[Any], controls: list[Any]
) -> html.Div:
    """Return the whole form: the shared cards and the page's own, beside the summary and the controls."""
    hidden = {element_id for element_id in UNUSED_IDS[kind] if not values.get(element_id)}
    cards = [
        _source_card(actor, values, hidden),
        _fleet_card(FLEET_TITLES[kind], values, hidden),
        *own_cards,
        _keys_card(values, hidden),
    ]
    panel = card(
        SUMMARY_TITLES[kind],
        html.Div(id="summary", role="status"),
        field("Name", text_input("run-name", values.get("run-name"), placeholder="optional")),
        *controls,
        dcc.Store(id="form-key", data=uuid4().hex),
        dcc.Store(id="form-kind", data=kind.value),
        dcc.Store(id="own-hardware"),
        className="beside",
    )
    return html.Div([stack(*cards), panel], className="form")


def read_load(values: FormValues) -> float:
    text = text_of(values, "load-multiple")
    return parse_number(LOAD_LABEL, text, 0, MAX_LOAD) if text else 1


def keys_area(element_id: str, values: FormValues, example: str) -> dcc.Textarea:
    """Return a box for lines that start with a dotted key. assets/completion.js finds it by its class."""
    return text_area(element_id, values.get(element_id) or "", rows=2, placeholder=example, className="keys")


def _source_card(actor: Actor, values: FormValues, hidden: set[str]) -> html.Section:
    selected = text_of(values, "source")
    load_input = text_input("load-multiple", values.get("load-multiple"), placeholder="1")
    load = field(LOAD_LABEL, load_input, "2 is twice the workload's own.", hidden="load-multiple" in hidden)
    return card(
        "Starting point",
        grid(
            field(
                "Start from",
                dropdown("source", source_options(actor, selected), selected),
                "For a fleet that is not listed, take any preset and describe yours below.",
            ),
            trace_picker(actor, values),
        ),
        grid(load, *_controls(fields.SLO_FIELDS, values, hidden), kind="fields"),
        note="A field that you leave empty keeps the value that it shows in grey.",
    )


def _fleet_card(title: str, values: FormValues, hidden: set[str]) -> html.Section:
    shapes = {name: each.label for name, each in shape.POOL_SHAPES.items()}
    pools = field(
        shape.POOLS_LABEL,
        optional_dropdown("pools", shapes, values.get("pools")),
        "A colocated engine both prefills and decodes.",
        hidden="pools" in hidden,
    )
    store = field(shape.STORE_LABEL, optional_dropdown("store", shape.STORE_OPTIONS, values.get("store")))
    parallelism = html.Small(
        "TP is the GPUs of one engine. A model with experts also has DP, the engines of one replica, "
        "and EP, the groups that a replica divides its experts into."
    )
    layout = stack(
        html.Hr(),
        grid(pools, *_controls([fields.DRAFT_TOKENS, *fields.MEMORY_FIELDS], values, hidden), kind="fields"),
        *(_pool_row(role, values) for role in ROLES),
        parallelism,
        hidden=hidden >= _LAYOUT_IDS,
    )
    return card(
        title,
        grid(*_controls(fields.MODEL_FIELDS, values, hidden), kind="fields"),
        grid(model_picker(values), *_controls([fields.CONTEXT], values, hidden)),
        layout,
        html.Hr(),
        grid(store, *_controls(fields.STORE_FIELDS, values, hidden), kind="fields"),
        *_controls([fields.POLICY], values, hidden),
    )


def _pool_row(role: Role, values: FormValues) -> html.Fieldset:
    """Return a pool's fields. They are hidden until the preview finds that the cluster has the pool."""
    parts = [
        html.Legend(f"{role.capitalize()} pool"),
        *_controls(fields.POOL_FIELDS[role], values, hidden=set()),
    ]
    return html.Fieldset(parts, id=f"{role}-pool", className=f"pool {role}", hidden=True)


def _keys_card(values: FormValues, hidden: set[str]) -> html.Section:
    classes = field(
        CLASSES_LABEL,
        text_area(
            "workload-classes", values.get("workload-classes") or "", rows=2, placeholder=EXAMPLE_CLASSES
        ),
        "Write one class on each line, to replace the workload. A class with the key trace plays the trace.",
        hidden="workload-classes" in hidden,
    )
    settings = field(
        fields.SETTINGS_LABEL,
        keys_area("settings", values, fields.EXAMPLE_SETTING),
        "Write one KEY=VALUE on each line. Type any word, such as batch or agents, to see the keys.",
    )
    return card("Anything else", settings, classes, dcc.Store(id="keys"), note="Optional.")


def _controls(
    scenario_fields: Iterable[ScenarioField], values: FormValues, hidden: set[str]
) -> list[html.Div]:
    controls = []
    for each in scenario_fields:
        value = values.get(each.id)
        control = (
            optional_dropdown(each.id, each.options, value) if each.options else text_input(each.id, value)
        )
        controls.append(field(each.label, control, each.hint, hidden=each.id in hidden))
    return controls


clientside_callback(ClientsideFunction("completion", "setKeys"), Input("keys", "data"))
