"""Starting a what-if."""

from typing import Any

from dash import State

from controlplane.access.actors import Actor
from dashboard import starting_point
from dashboard.actions import action, button
from dashboard.context import Query
from dashboard.run_list import run_list
from dashboard.widgets import card, field, filled, grid, heading, lines, row, text, ticks
from twin import catalog
from twin.io.text import parse_setting, parse_text


def layout(actor: Actor, query: Query) -> list[Any]:
    top, runs = (
        heading("What-if", lead="Try a change in the twin first."),
        run_list(actor, query, "study", "/whatif"),
    )
    if not actor.may("operator"):
        return [top, runs]
    form = card(
        "New run",
        *starting_point.fields(actor, query),
        field(
            "Compare policies",
            ticks("policies", list(catalog.entries("policies"))),
            "With none, it keeps its own.",
        ),
        field(
            "Sweep",
            lines("sweep", rows=2, placeholder="workload.agents=500,1000,2000"),
            "One KEY=A,B a line. Two keys give a heat map.",
        ),
        field(
            "Faults",
            lines(
                "timeline",
                rows=2,
                placeholder="{kind: nic, node: prefill-0, speed: 0.25, at_s: 60, for_s: 30}",
            ),
            "One a line. The kinds are nic, node, store, flush and burst.",
        ),
        grid(
            field("Seeds", text("seeds", 1), "More than one gives intervals."),
            field("Search", ticks("search", {"yes": "Find the highest load within the SLO"})),
        ),
        row(button("Start", "start-whatif", primary=True)),
    )
    return [top, grid(form, runs)]


@action(
    "start-whatif",
    *(State(each, "value") for each in ("policies", "sweep", "timeline", "seeds", "search")),
    *starting_point.STATES,
)
def start(
    actor: Actor,
    _: str,
    policies: list[str],
    sweep: str,
    faults: str,
    seeds: str,
    search: list[str],
    *rest: Any,
) -> None:
    vary = ({"policy": policies} if policies else {}) | dict(
        parse_setting(line, "Sweep", many=True) for line in filled(sweep)
    )
    timeline = [parse_text(line, "a fault") for line in filled(faults)]
    starting_point.start(
        actor, {"vary": vary, "faults": timeline, "seeds": seeds, "find_capacity": bool(search)}, *rest
    )
