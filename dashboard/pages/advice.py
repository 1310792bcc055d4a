"""The page that asks what to change in a fleet, or how large its cache should be, and lists the answers."""

from typing import Any

from dash import html

from controlplane.access.actors import Actor
from dashboard.actions import action, action_button
from dashboard.drafts import FormPart, FormValues, text_of
from dashboard.forms import field, number_text, optional_number, text_input
from dashboard.query import Query
from dashboard.run_list import list_button, run_list
from dashboard.starting_point import submit
from dashboard.starting_point.form import FormKind, form_page
from dashboard.starting_point.headroom import headroom_field, headroom_text, read_headroom
from dashboard.starting_point.prices import PRICE_LABELS, PRICES, price_keys, price_values, prices_card
from dashboard.starting_point.reading import StartingPoint
from dashboard.starting_point.refill import form_values
from dashboard.widgets import card, grid, heading
from twin.specs.simulation_request import SimulationRequest

DEMAND_LABEL = "Demand (requests a second)"
OWN = FormPart(["advice-demand", "advice-headroom"])


def layout(actor: Actor, query: Query) -> list[Any]:
    title = heading(
        "Advice",
        list_button(actor),
        lead="Describe today's fleet, and see what would serve the same demand for less.",
    )
    answers = run_list(actor, query, "Earlier advice", "/advice")
    if not actor.may("operator"):
        return [title, answers]
    values = form_values(actor, query, {}, _values_of)
    cards = [_demand_card(values), prices_card(values, keeps_own_hardware=True)]
    controls = [
        action_button("Get advice", "start-advice", primary=True),
        action_button("Size the cache", "start-cache"),
        html.Small("Sizing the cache plots the hit rate against the cache's size, for this trace and model."),
    ]
    return [title, form_page(actor, FormKind.ADVICE, values, cards, controls), answers]


def _demand_card(values: FormValues) -> html.Section:
    demand = field(
        DEMAND_LABEL,
        text_input("advice-demand", values.get("advice-demand"), placeholder="from the workload"),
        "If you leave it empty, it is the workload's own rate. For a trace with no times, "
        "it is what today's fleet can serve.",
    )
    return card(
        "Demand",
        grid(demand, headroom_field("advice-headroom", values)),
        note="Every option serves the same demand within the same SLO.",
    )


@action("start-advice", values=submit.STATES | PRICES.states | OWN.states)
def start_advice(actor: Actor, target: str, values: FormValues) -> None:
    labels = {f"advise.{key}": label for key, label in PRICE_LABELS.items()}
    labels |= {"advise.requests_per_s": DEMAND_LABEL, "advise": "Hardware and prices"}
    submit.start(actor, values, _advice_keys, labels)


@action("start-cache", values=submit.STATES | OWN.states)
def start_cache(actor: Actor, target: str, values: FormValues) -> None:
    submit.start(actor, values, _cache_keys, {"cache.requests_per_s": DEMAND_LABEL})


def _advice_keys(values: FormValues, point: StartingPoint) -> dict[str, Any]:
    goal = {
        "requests_per_s": _demand(values),
        "headroom": read_headroom("advice-headroom", values),
        **price_keys(values, point.scenario.cluster, keeps_own_hardware=True),
    }
    return {"advise": goal}


def _cache_keys(values: FormValues, point: StartingPoint) -> dict[str, Any]:
    return {"cache": {"requests_per_s": _demand(values)}}


def _demand(values: FormValues) -> float | None:
    return optional_number(DEMAND_LABEL, text_of(values, "advice-demand"))


def _values_of(request: SimulationRequest) -> FormValues:
    if request.cache:
        return {"advice-demand": number_text(request.cache.requests_per_s)}
    goal = request.advise
    if goal is None:
        return {}
    return price_values(goal) | {
        "advice-demand": number_text(goal.requests_per_s),
        "advice-headroom": headroom_text(goal.headroom),
    }
