"""The plan in force and why, the scaling advice, and where a request would go."""

from collections.abc import Callable
from typing import Any

from dash import Input, Output, State, callback, dcc, html

from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.scaling import services as scaling
from controlplane.scheduler import services as scheduler
from controlplane.telemetry.services import status_of
from dashboard import context
from dashboard.actions import action, button, go
from dashboard.cluster.frame import ADVICE, frame
from dashboard.cluster.panels import path_legend, split_bar
from dashboard.context import Query, first
from dashboard.widgets import bullets, card, empty, field, grid, moment, number_in, row, state, table, text
from twin.errors import InputError
from twin.specs.roles import ROLES
from twin.units import number, share, size

MOST_NODES = 24


def layout(actor: Actor, query: Query, name: str) -> list[Any]:
    cluster = clusters.get(actor, name)
    top = frame(status_of(cluster), "/scheduler")
    if not cluster.serving:
        return [
            top,
            empty(
                "No plan",
                html.P("A plan needs the model and its sides."),
                dcc.Link("Declare them", href=f"/clusters/{name}/topology"),
            ),
        ]
    sizes = [
        round(number_in(key, first(query, key, usual), 0, 1e8))
        for key, usual in (("prompt", "32000"), ("cached", "31500"))
    ]
    plan, advice, placed = _parts(actor, name, sizes)
    can_apply = cluster.simulated and actor.may("operator")
    form = row(
        field("Prompt, tokens", text("prompt", sizes[0])),
        field("Of them cached", text("cached", sizes[1])),
        button("Ask", "place", name),
    )
    return [
        top,
        dcc.Interval(id="scheduler-clock", interval=3000),
        dcc.Store(id="sizes", data=sizes),
        grid(
            card("The plan in force", html.Div(plan, id="plan", className="stack")),
            html.Div(
                [
                    card(
                        "Where would a request go now?",
                        form,
                        html.Div(placed, id="placement", className="stack"),
                        basis="estimated",
                    ),
                    card(
                        "Scaling advice",
                        html.Div(advice, id="advice", className="stack"),
                        row(button("Apply the advice", "apply-advice", name)) if can_apply else None,
                        basis="estimated",
                        note="" if cluster.simulated else "advice, which /metrics gives to an autoscaler",
                    ),
                ],
                className="stack",
            ),
        ),
    ]


@callback(
    [Output(each, "children") for each in ("plan", "advice", "placement")],
    Input("scheduler-clock", "n_intervals"),
    State("cluster", "value"),
    State("sizes", "data"),
    prevent_initial_call=True,
)
def refresh(_: int, name: str, sizes: list[int]) -> list[Any]:
    return _parts(context.actor.get(), name, sizes)


def _parts(actor: Actor, name: str, sizes: list[int]) -> list[Any]:
    return [
        _drawn(_plan, lambda: scheduler.plan_in_force(actor, name)),
        _drawn(_advice, lambda: scaling.read(actor, name)),
        _drawn(_placement, lambda: scheduler.placement(actor, name, *sizes)),
    ]


def _drawn(draw: Callable[[dict[str, Any]], list[Any]], read: Callable[[], dict[str, Any]]) -> list[Any]:
    try:
        return draw(read())
    except InputError as refusal:
        return [html.Div(str(refusal), className="none")]


def _plan(plan: dict[str, Any]) -> list[Any]:
    followers = [
        state(f"{who} follows it", "good")
        if last == plan["number"]
        else state(f"{who} is still on plan {number(last)}", "bad")
        for who, last in plan["followers"].items()
    ]
    limits = [
        ["alpha", f"{plan['alpha_tokens']:,}", "a prefill node's read queue counts as short up to this"],
        ["beta", f"{plan['beta_tokens']:,}", "a prefill engine takes requests up to this much work"],
    ]
    rates = sorted(plan.get("read_bytes_per_s", {}).items(), key=lambda item: item[1])
    nodes = [
        [node, size(rate, "/s"), share(plan["read_share"].get(node)), "avoided" * (node in plan["avoid"])]
        for node, rate in rates[:MOST_NODES]
    ]
    return [
        html.P(
            f"Plan {plan['number']}, made at {moment(plan['created_at'])} from "
            f"policy revision {plan['policy_revision']}."
        ),
        row(*followers or [state(ADVICE, "unknown")]),
        table(["Threshold", "Tokens", ""], limits, figures=[1]),
        html.H3("Why"),
        bullets(plan["reasons"]),
        html.H3("Each node's reads, the slowest first"),
        table(
            ["Node", "Usable bandwidth", "Target share", ""],
            nodes,
            "Only a policy that steers, such as adaptive, rates the nodes.",
            [1, 2],
        ),
    ]


def _advice(advice: dict[str, Any]) -> list[Any]:
    sides = [
        [
            role,
            *(number(advice[role][key]) for key in ("instances", "needed", "advised")),
            advice[role]["reason"],
        ]
        for role in ROLES
    ]
    notes = (
        [f"{advice['swap_from'].capitalize()} has nodes to spare, so they can change role."]
        if advice["swap_from"]
        else []
    )
    if applying := advice["applying"]:
        notes.append(
            "Going to {prefill} prefill and {decode} decode nodes".format(**applying["nodes"])
            + f", by {moment(applying['done_at'])}."
        )
    return [
        table(["Side", "Instances", "Needed", "Advised", "Why"], sides, figures=range(1, 4)),
        *map(html.P, notes),
        html.Small("The advice follows a need that has lasted, by a quarter of a side at most."),
        html.Small(" ".join(advice["assumptions"])),
    ]


def _placement(placed: dict[str, Any]) -> list[Any]:
    if not placed["engines"]:
        return [state(placed["reasons"][0], "bad")]
    route = "Prefill on {prefill}; decode on {decode}.".format(**placed["engines"])
    return [
        html.Strong(route),
        row(split_bar(placed["read_tokens"]), path_legend()),
        bullets(placed["reasons"]),
    ]


@action("place", State("prompt", "value"), State("cached", "value"))
def place(actor: Actor, name: str, prompt: str, cached: str) -> None:
    tokens = number_in("the prompt", prompt, 1, 1e8)
    hits = number_in("what is cached", cached, 0, tokens)
    go(f"/clusters/{name}/scheduler?prompt={tokens:.0f}&cached={hits:.0f}")


@action("apply-advice")
def apply_advice(actor: Actor, name: str) -> str:
    return f"The new sides will serve from {moment(scaling.apply(actor, name)['applying']['done_at'])}."
