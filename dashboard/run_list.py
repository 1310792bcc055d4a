"""The list of a page's stored results."""

from typing import Any
from urllib.parse import urlencode

from dash import ALL, State, dcc, html

from controlplane.access.actors import Actor
from controlplane.whatif import services as simulations
from controlplane.whatif.schemas import SimulationSummary
from dashboard.actions import action, action_button, navigate
from dashboard.query import Query
from dashboard.tables import paginate, table
from dashboard.widgets import Tone, card, format_time, indicator, row
from twin.analysis.simulation_result import RunState, SimulationKind
from twin.errors import InputError

MIN_COMPARED = 2
MAX_COMPARED = 8
STATE_TONES: dict[RunState, Tone] = {"done": "good", "failed": "bad"}
FORM_PATHS: dict[SimulationKind, str] = {
    "advice": "/advice",
    "cache": "/advice",
    "study": "/whatif",
    "plan": "/planner",
}
"""Each kind of simulation is started, and listed, on the page at this path."""


def run_list(actor: Actor, query: Query, title: str, path: str) -> html.Section:
    """Return the card that lists one page of simulations. `path` is that of the page which shows it."""
    kinds = [kind for kind, form_path in FORM_PATHS.items() if form_path == path]
    page, page_links = paginate(simulations.all_simulations(actor).filter(kind__in=kinds), query, path)
    rows = [_table_row(simulations.summarise(simulation)) for simulation in page]
    if_empty = "None yet. Fill in the form to start one." if actor.may("operator") else "None yet."
    listing = table(["", "Name", "State", "Started by", "Started at"], rows, if_empty)
    compare_button = None
    if "study" in kinds and len(rows) >= MIN_COMPARED:
        compare_button = row(action_button("Compare those ticked", "compare"))
    return card(title, listing, compare_button, page_links, id="run-list")


def list_button(actor: Actor) -> html.Button | None:
    """Return a button that scrolls past the form to the list (see assets/page.js). A viewer has no form."""
    target: dict[str, Any] = {"data-scroll-to": "run-list"}
    return html.Button("Earlier results", **target) if actor.may("operator") else None


def state_indicator(state: RunState) -> html.Span:
    return indicator(state, STATE_TONES.get(state, "unknown"), wrap=False)


def _table_row(summary: SimulationSummary) -> list[Any]:
    return [
        _id_cell(summary),
        dcc.Link(summary.name or "unnamed", href=f"/runs/{summary.id}"),
        state_indicator(summary.state),
        summary.author,
        format_time(summary.created_at),
    ]


def _id_cell(summary: SimulationSummary) -> dcc.Checklist | str:
    """Return the id, with a check box if the simulation is a what-if that has results to compare."""
    label = f"#{summary.id}"
    if summary.kind != "study" or not summary.run_counts.done:
        return label
    return dcc.Checklist(
        id={"compare": summary.id}, options=[{"label": label, "value": summary.id}], value=[]
    )


@action("compare", checklists=State({"compare": ALL}, "value"))
def compare(actor: Actor, target: str, checklists: list[list[int]]) -> None:
    ids = sorted(number for ticked in checklists for number in ticked)
    if not MIN_COMPARED <= len(ids) <= MAX_COMPARED:
        raise InputError(f"tick from {MIN_COMPARED} to {MAX_COMPARED} runs to compare them")
    navigate("/runs/compare?" + urlencode({"id": ids}, doseq=True))
