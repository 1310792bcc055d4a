"""The page that starts the planner, and lists the earlier plans."""

from typing import Any, get_args

from dash import html

from controlplane.access.actors import Actor
from dashboard.actions import action, action_button
from dashboard.cluster.policy_switch import PRESETS
from dashboard.drafts import FormPart, FormValues, text_of
from dashboard.forms import (
    checklist,
    described_checklist,
    field,
    number_text,
    optional_number,
    parse_number,
    text_input,
)
from dashboard.query import Query
from dashboard.run_list import list_button, run_list
from dashboard.starting_point import submit
from dashboard.starting_point.fields import POLICY_LINES
from dashboard.starting_point.form import FormKind, form_page
from dashboard.starting_point.headroom import headroom_field, headroom_text, read_headroom
from dashboard.starting_point.prices import PRICE_LABELS, PRICES, price_keys, price_values, prices_card
from dashboard.starting_point.reading import StartingPoint
from dashboard.starting_point.refill import form_values
from dashboard.starting_point.shape import POOL_SHAPES
from dashboard.widgets import card, grid, heading
from twin.errors import InputError
from twin.models.precision import Precision
from twin.specs.simulation_request import SimulationRequest
from twin.specs.sizing import Pools

DEFAULTS = {"plan-gpus": "72"}
LABELS = {
    "gpus": "GPU budget",
    "requests_per_s": "Target (requests a second)",
    "pools": "Pools",
    "policies": "Policies",
    "precisions": "Precisions",
    "draft_tokens": "MTP draft tokens",
    "storage_nics": "Storage NICs per node",
    "dram_cache_gb": "DRAM caches (GB a node)",
    "buffer_gb": "Buffers (GB a node)",
}
"""Each key of a `PlannerGoal` maps to its field's label."""
TICKED_IDS = {
    "pools": "plan-pools",
    "policies": "plan-policies",
    "precisions": "plan-precisions",
    "draft_tokens": "plan-draft-tokens",
    "storage_nics": "plan-storage-nics",
}
SIZES_IDS = {"dram_cache_gb": "plan-dram-caches", "buffer_gb": "plan-buffers"}
OWN = FormPart(
    ["plan-gpus", "plan-rate", "plan-headroom", "plan-racks", *TICKED_IDS.values(), *SIZES_IDS.values()]
)


def layout(actor: Actor, query: Query) -> list[Any]:
    title = heading(
        "Planner", list_button(actor), lead="Find the best new deployment for a model, a workload and an SLO."
    )
    plans = run_list(actor, query, "Plans", "/planner")
    if not actor.may("operator"):
        return [title, plans]
    values = form_values(actor, query, DEFAULTS, _values_of)
    cards = [_goal_card(values), prices_card(values, keeps_own_hardware=False), _alternatives_card(values)]
    button = action_button("Plan", "start-plan", primary=True)
    return [title, form_page(actor, FormKind.PLAN, values, cards, [button]), plans]


def _goal_card(values: FormValues) -> html.Section:
    rate = text_input("plan-rate", values.get("plan-rate"), placeholder="none")
    return card(
        "Goal",
        grid(
            field(LABELS["gpus"], text_input("plan-gpus", values["plan-gpus"], placeholder="none")),
            field(LABELS["requests_per_s"], rate),
            headroom_field("plan-headroom", values),
            kind="fields",
        ),
        checklist("plan-racks", {"yes": "Pay for whole racks"}, values.get("plan-racks", [])),
        note="A budget gives the most throughput, and a target gives the least cost. For each kind of "
        "hardware, a plan takes up to a minute for a rack, and a few minutes for thousands of GPUs.",
    )


def _alternatives_card(values: FormValues) -> html.Section:
    def ticks(key: str, options: Any) -> html.Div:
        return field(LABELS[key], checklist(TICKED_IDS[key], options, values.get(TICKED_IDS[key], [])))

    def counts(key: str, usual: list[int]) -> html.Div:
        return ticks(key, sorted({*usual, *values.get(TICKED_IDS[key], [])}))

    def sizes(key: str, example: str) -> html.Div:
        control = text_input(SIZES_IDS[key], values.get(SIZES_IDS[key]))
        return field(LABELS[key], control, f"Put spaces between sizes, as in {example}.")

    policy_lines = {name: POLICY_LINES[name] for name in PRESETS}
    policies = described_checklist("plan-policies", policy_lines, values.get("plan-policies", []))
    return card(
        "What to try",
        field(LABELS["policies"], policies),
        grid(
            ticks("pools", {name: POOL_SHAPES[name].label for name in get_args(Pools)}),
            ticks("precisions", list(get_args(Precision))),
            counts("draft_tokens", [0, 1, 2, 3]),
            counts("storage_nics", [1, 2, 4]),
            sizes("dram_cache_gb", "512 1024"),
            sizes("buffer_gb", "80 320"),
        ),
        note="Optional. It tries both kinds of pools, and takes the rest from the starting point.",
    )


@action("start-plan", values=submit.STATES | PRICES.states | OWN.states)
def start(actor: Actor, target: str, values: FormValues) -> None:
    labels = {f"plan.{key}": label for key, label in (LABELS | PRICE_LABELS).items()}
    submit.start(actor, values, _request_keys, labels | {"plan": "The plan"})


def _request_keys(values: FormValues, point: StartingPoint) -> dict[str, Any]:
    gpus = optional_number(LABELS["gpus"], text_of(values, "plan-gpus"))
    requests_per_s = optional_number(LABELS["requests_per_s"], text_of(values, "plan-rate"))
    if gpus is None and requests_per_s is None:
        raise InputError(f"fill in {LABELS['gpus']}, {LABELS['requests_per_s']}, or both")
    goal = {
        "gpus": gpus,
        "requests_per_s": requests_per_s,
        "headroom": read_headroom("plan-headroom", values),
        "whole_racks": bool(values["plan-racks"]),
        **price_keys(values, point.scenario.cluster, keeps_own_hardware=False),
    }
    for key, element_id in TICKED_IDS.items():
        goal[key] = values[element_id]
    for key, element_id in SIZES_IDS.items():
        words = text_of(values, element_id).split()
        goal[key] = [parse_number(LABELS[key], word.removesuffix(",")) for word in words]
    return {"plan": goal}


def _values_of(request: SimulationRequest) -> FormValues:
    goal = request.plan
    if goal is None:
        return {}
    values = price_values(goal) | {
        "plan-gpus": number_text(goal.gpus),
        "plan-rate": number_text(goal.requests_per_s),
        "plan-headroom": headroom_text(goal.headroom),
        "plan-racks": ["yes"] if goal.whole_racks else [],
    }
    for key, element_id in TICKED_IDS.items():
        values[element_id] = list(getattr(goal, key))
    values["plan-policies"] = [policy.preset for policy in goal.policies]
    for key, element_id in SIZES_IDS.items():
        values[element_id] = " ".join(map(number_text, getattr(goal, key)))
    return values
