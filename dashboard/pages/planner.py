"""The page that starts the planner, and lists the earlier plans."""

from typing import Any, get_args

from dash import State, html

from controlplane.access.actors import Actor
from dashboard import starting_point
from dashboard.actions import action, action_button
from dashboard.cluster.policy_switch import PRESETS
from dashboard.forms import checklist, field, non_blank_lines, parse_number, text_area, text_input
from dashboard.query import Query
from dashboard.run_list import run_list
from dashboard.widgets import card, grid, heading, row
from twin import catalog
from twin.models.precision import Precision

DEFAULT_GPUS = 72
DEFAULT_HEADROOM_PERCENT = 20
MAX_HEADROOM_PERCENT = 90


def layout(actor: Actor, query: Query) -> list[Any]:
    title = heading("Planner", lead="Find the best deployment for a model, a workload and an SLO.")
    plans = run_list(actor, query, ["plan"], "Plans", "/planner")
    if not actor.may("operator"):
        return [title, plans]
    return [title, grid(_form(actor, query), plans)]


def _form(actor: Actor, query: Query) -> html.Section:
    return card(
        "New plan",
        *starting_point.fields(actor, query),
        grid(
            field("GPU budget", text_input("plan-gpus", DEFAULT_GPUS)),
            field("Target (requests a second)", text_input("plan-rate", placeholder="none")),
            field("Headroom (%)", text_input("plan-headroom", DEFAULT_HEADROOM_PERCENT)),
            kind="fields",
        ),
        field(
            "Hardware, with the price of a GPU-hour",
            text_area("plan-offers", rows=2, placeholder="hgx-h200=3.5\ngb200-nvl72=8"),
            f"Write one NODE=PRICE on each line. The nodes are {', '.join(catalog.entries('nodes'))}.",
        ),
        checklist("plan-racks", {"yes": "Pay for whole racks"}),
        grid(
            field("Precisions", checklist("plan-precisions", list(get_args(Precision)))),
            field("Policies", checklist("plan-policies", PRESETS)),
            field("MTP draft tokens", checklist("plan-draft-tokens", [0, 1, 2, 3])),
            field("Storage NICs per node", checklist("plan-storage-nics", [1, 2, 4])),
        ),
        row(action_button("Plan", "start-plan", primary=True)),
        note="It lays out prefill and decode pools. What you leave empty comes from the cluster or preset.",
    )


@action(
    "start-plan",
    start_from=starting_point.STATES,
    gpus=State("plan-gpus", "value"),
    requests_per_s=State("plan-rate", "value"),
    headroom_percent=State("plan-headroom", "value"),
    offers=State("plan-offers", "value"),
    whole_racks=State("plan-racks", "value"),
    alternatives={
        "precisions": State("plan-precisions", "value"),
        "policies": State("plan-policies", "value"),
        "draft_tokens": State("plan-draft-tokens", "value"),
        "storage_nics": State("plan-storage-nics", "value"),
    },
)
def start(
    actor: Actor,
    target: str,
    start_from: starting_point.StartingPoint,
    gpus: str,
    requests_per_s: str,
    headroom_percent: str,
    offers: str,
    whole_racks: list[str],
    alternatives: dict[str, list[Any]],
) -> None:
    goal = {
        "gpus": gpus.strip() or None,
        "requests_per_s": requests_per_s.strip() or None,
        "headroom": parse_number("the headroom", headroom_percent, 0, MAX_HEADROOM_PERCENT) / 100,
        "whole_racks": bool(whole_racks),
        "offers": [_parse_offer(line) for line in non_blank_lines(offers)],
        **alternatives,
    }
    starting_point.start(actor, start_from, {"plan": goal})


def _parse_offer(line: str) -> dict[str, str | None]:
    node, _, price = line.partition("=")
    return {"hardware": node.strip(), "gpu_hour": price.strip() or None}
