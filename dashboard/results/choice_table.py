"""The table of a plan's rows or an advice's options. Beneath each row is what can be done with it."""

from collections.abc import Sequence
from typing import Any

from dash import dcc, html

from controlplane.access.actors import Actor
from dashboard.actions import action_button
from dashboard.choices import Choice
from dashboard.widgets import badge, bullets, card
from twin.reporting.presentation import Presentation
from twin.reporting.text_table import TextTable


def choices_card(
    actor: Actor, title: str, number: int, choices: Sequence[Choice], presentation: Presentation
) -> html.Section:
    """Return the card for the choices of the simulation with this number."""
    text = presentation.table
    head = html.Tr([html.Th(heading, className=_alignment(text, heading)) for heading in text.headings])
    bodies = []
    for position, (choice, cells) in enumerate(zip(choices, text.rows, strict=True)):
        footer = [html.Div(_next_steps(actor, number, position, choice), className="next-steps")]
        if steps := presentation.sections.get(choice.label):
            summary = html.Summary("What it takes")
            footer.append(html.Details([summary, bullets(steps)], open=choice.is_recommended))
        rows = [_figures_row(text, cells), html.Tr(html.Td(footer, colSpan=len(cells)))]
        name: dict[str, Any] = {"aria-label": choice.label}
        bodies.append(html.Tbody(rows, className="recommended" if choice.is_recommended else "", **name))
    drawn = html.Div(html.Table([html.Thead(head), *bodies]), className="table choices")
    return card(title, drawn, basis="simulated", id="figures")


def _figures_row(text: TextTable, cells: list[str]) -> html.Tr:
    """Each cell carries its heading, which a narrow screen shows beside it."""
    drawn = []
    for heading, cell in zip(text.headings, cells, strict=True):
        label: dict[str, Any] = {"data-heading": heading}
        drawn.append(html.Td(cell, className=_alignment(text, heading), **label))
    return html.Tr(drawn)


def _alignment(text: TextTable, heading: str) -> str:
    return "numeric" if heading in text.numeric_headings else ""


def _next_steps(actor: Actor, number: int, position: int, choice: Choice) -> list[Any]:
    query = f"run={number}&choice={position}"
    steps: list[Any] = []
    if actor.may("operator"):
        steps.append(dcc.Link("Try it in a what-if", href=f"/whatif?{query}", className="button"))
        steps.append(dcc.Link("Create a cluster", href=f"/new?{query}", className="button"))
    steps.append(action_button("Download the deployment", "download-deployment", f"{number} {position}"))
    if choice.is_recommended:
        steps.append(badge("recommended"))
    return steps
