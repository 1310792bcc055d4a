"""The page that shows several what-ifs side by side."""

from textwrap import shorten
from typing import Any

from dash import dcc, html

from controlplane.access.actors import Actor
from controlplane.whatif import services as simulations
from controlplane.whatif.schemas import EndedWhatIf
from dashboard.query import Query, whole_number
from dashboard.results.cards import result_cards
from dashboard.run_list import MAX_COMPARED
from dashboard.widgets import card, heading
from twin.analysis.simulation_result import ResultHeader, WhatIfResult, whatif_result
from twin.errors import InputError
from twin.reporting.presentation import presentation_of
from twin.reporting.whatif_tables import RUN_KEY, point_label

MAX_LABEL_CHARS = 40


def layout(actor: Actor, query: Query) -> list[Any]:
    """Return the page for the what-ifs of the query's ids."""
    numbers = list(dict.fromkeys(map(whole_number, query.get("id", []))))
    if not 1 <= len(numbers) <= MAX_COMPARED:
        raise InputError(f"tick up to {MAX_COMPARED} runs to compare on the What-if page")
    whatifs = []
    for number in numbers:
        simulation = simulations.read(actor, number)
        if not isinstance(simulation, EndedWhatIf):
            raise InputError("only what-ifs that have ended can be compared")
        whatifs.append(simulation)
    links = [html.Li(dcc.Link(f"#{each.id} {each.name}", href=f"/runs/{each.id}")) for each in whatifs]
    combined = _combined(whatifs)
    cards = result_cards(combined, presentation_of(combined))
    return [heading("Side by side"), html.Ul(links), _version_warning(whatifs), *cards]


def _combined(whatifs: list[EndedWhatIf]) -> WhatIfResult:
    """Return one what-if that has all of their runs, each labelled with the what-if that it came from."""
    runs = []
    for whatif in whatifs:
        has_baseline = any(row.is_baseline for row in whatif.rows)
        plain_label = (
            "with the change" if has_baseline else shorten(whatif.name, MAX_LABEL_CHARS, placeholder=" …")
        )
        for run in whatif.runs:
            label = point_label(run.settings) if run.settings else plain_label
            runs.append(run.model_copy(update={"settings": {RUN_KEY: f"#{whatif.id} {label}"}}))
    header = ResultHeader(name="", state="done", version="", input={}, assumptions=[], errors=[])
    return whatif_result(header, runs)


def _version_warning(whatifs: list[EndedWhatIf]) -> html.Section | None:
    if len({whatif.version for whatif in whatifs}) == 1:
        return None
    versions = "; ".join(f"#{whatif.id} by {whatif.version}" for whatif in whatifs)
    text = (
        f"These what-ifs were run by different versions of Twinpath ({versions}). The simulator changes "
        "between versions, so run the older ones again before you compare their figures."
    )
    return card("Different versions", html.P(text))
