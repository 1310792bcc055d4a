"""Asking the planner."""

from typing import Any, get_args

from dash import State

from controlplane.access.actors import Actor
from dashboard import starting_point
from dashboard.actions import action, button
from dashboard.cluster.policy_switch import PRESETS
from dashboard.context import Query
from dashboard.run_list import run_list
from dashboard.widgets import card, field, filled, grid, heading, lines, number_in, row, text, ticks
from twin import catalog
from twin.models.precision import Precision

_LISTS = {
    "precisions": ("Precisions", list(get_args(Precision))),
    "policies": ("Policies", PRESETS),
    "draft_tokens": ("MTP draft tokens", [0, 1, 2, 3]),
    "storage_nics": ("Storage NICs a node", [1, 2, 4]),
}
_KEYS = ("gpus", "rate", "headroom", "offers", "racks", *_LISTS)


def layout(actor: Actor, query: Query) -> list[Any]:
    top = heading("Planner", lead="Find the best layout for a model, a workload and an SLO.")
    plans = run_list(actor, query, "plan", "/planner")
    if not actor.may("operator"):
        return [top, plans]
    form = card(
        "New plan",
        *starting_point.fields(actor, query),
        grid(
            field("GPU budget", text("plan-gpus", 72)),
            field("Target, requests/s", text("plan-rate", placeholder="none")),
            field("Headroom, %", text("plan-headroom", 20)),
            kind="fields",
        ),
        field(
            "Hardware, with the price of a GPU-hour",
            lines("plan-offers", rows=2, placeholder="hgx-h200=3.5\ngb200-nvl72=8"),
            f"One a line, or none to keep its own: {', '.join(catalog.entries('nodes'))}.",
        ),
        ticks("plan-racks", {"yes": "Pay for whole racks"}),
        grid(*(field(label, ticks(f"plan-{key}", options)) for key, (label, options) in _LISTS.items())),
        row(button("Plan", "start-plan", primary=True)),
        note="where nothing is ticked, it keeps its own",
    )
    return [top, grid(form, plans)]


@action("start-plan", *(State(f"plan-{key}", "value") for key in _KEYS), *starting_point.STATES)
def start(
    actor: Actor, _: str, gpus: str, rate: str, headroom: str, offers: str, racks: list[str], *rest: Any
) -> None:
    priced = [[part.strip() for part in line.partition("=")] for line in filled(offers)]
    goal = {
        "gpus": gpus.strip() or None,
        "requests_per_s": rate.strip() or None,
        "headroom": number_in("the headroom", headroom, 0, 90) / 100,
        "whole_racks": bool(racks),
        "offers": [{"hardware": name, "gpu_hour": price or None} for name, _, price in priced],
    }
    starting_point.start(actor, {"plan": goal | dict(zip(_LISTS, rest, strict=False))}, *rest[len(_LISTS) :])
