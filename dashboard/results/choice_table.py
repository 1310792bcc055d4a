"""The table of a plan's rows or an advice's options. Beneath each row is what can be done with it."""

from typing import Any

from dash import dcc, html

from controlplane.access.actors import Actor
from controlplane.whatif.schemas import EndedSimulation, EndedWhatIf
from dashboard.tables import table
from dashboard.widgets import bullets, card
from twin.reporting.presentation import Presentation
from twin.reporting.text_table import TextTable
from twin.reporting.whatif_tables import row_labels


def choices_card(actor: Actor, result: EndedSimulation, presentation: Presentation) -> html.Section:
    text = presentation.table
    head = html.Tr([html.Th(heading, className=_alignment(text, heading)) for heading in text.headings])
    bodies = []
    for position, (choice, cells) in enumerate(zip(result.choices, text.rows, strict=True)):
        footer = _next_steps(actor, result.id, position)
        if lines := presentation.sections.get(choice.label):
            summary = html.Summary("What it takes, and caveats")
            footer.append(html.Details([summary, bullets(lines)], open=choice.is_recommended))
        rows = [
            _figures_row(text, cells),
            html.Tr(html.Td(html.Div(footer, className="next-steps"), colSpan=len(cells))),
        ]
        name: dict[str, Any] = {"aria-label": choice.label}
        bodies.append(html.Tbody(rows, className="recommended" if choice.is_recommended else "", **name))
    drawn = html.Div(html.Table([html.Thead(head), *bodies]), className="table choices")
    return card("Deployments" if result.kind == "plan" else "Options", drawn, basis="simulated", id="figures")


def whatif_steps_card(actor: Actor, result: EndedWhatIf) -> html.Section:
    """Return the same steps for each point of a what-if that ran. Its own table may lie on its side."""
    rows = []
    for position, (label, row) in enumerate(zip(row_labels(result), result.rows, strict=True)):
        if row.figures:
            steps = html.Div(_next_steps(actor, result.id, position), className="next-steps")
            rows.append([label, steps])
    return card("Take it further", table(["Run", ""], rows), id="next-steps")


def _figures_row(text: TextTable, cells: list[str]) -> html.Tr:
    """Each cell carries its heading, which a narrow screen shows beside it."""
    drawn = []
    for heading, cell in zip(text.headings, cells, strict=True):
        label: dict[str, Any] = {"data-heading": heading}
        content = _with_quiet_range(cell) if heading in text.numeric_headings else cell
        drawn.append(html.Td(content, className=_alignment(text, heading), **label))
    return html.Tr(drawn)


def _with_quiet_range(cell: str) -> html.Span | str:
    """Put what follows a figure in brackets beneath it, so that the figures of a column line up."""
    figure, bracket, rest = " ".join(cell.split()).partition(" (")
    return html.Span([figure, html.Small(f"{bracket}{rest}")]) if bracket else cell


def _alignment(text: TextTable, heading: str) -> str:
    return "numeric" if heading in text.numeric_headings else ""


def _next_steps(actor: Actor, number: int, position: int) -> list[Any]:
    steps: list[Any] = []
    if actor.may("operator"):
        whatif_href = f"/whatif?run={number}&choice={position}"
        cluster_href = f"/runs/{number}/choices/{position}/cluster"
        steps.append(dcc.Link("Try it in a what-if", href=whatif_href, className="button"))
        steps.append(dcc.Link("Create a cluster", href=cluster_href, className="button"))
    zip_href = f"/simulations/{number}/choices/{position}/deployment"
    return [*steps, html.A("Download the deployment", href=zip_href, download="", className="button")]
