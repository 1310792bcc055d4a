"""Draws a result's `Presentation`: the answer first, then the tables, the charts and the notes."""

from typing import Any

from dash import html

from dashboard.plots import graph, plot_card, styled
from dashboard.tables import NumericColumn, table
from dashboard.widgets import bullets, card, grid, stack
from twin.analysis.simulation_result import CacheResult, SimulationResult, WhatIfResult
from twin.reporting.charts import TitledFigure
from twin.reporting.presentation import Presentation
from twin.reporting.text_table import TextTable

CHART_HEIGHT_PX = 280
MAX_NOTES = 60
MAX_COLUMNS_SIDE_BY_SIDE = 4


def result_cards(
    result: SimulationResult, presentation: Presentation, choices: html.Section | None = None
) -> list[Any]:
    """Return the cards. The card of `choices` stands in place of the main table and its rows' sections."""
    if not result.has_figures:
        return [_no_result(result, presentation)]
    is_whatif = isinstance(result, WhatIfResult)
    main_table = presentation.table.narrowed() if is_whatif else presentation.table
    labels = {choice.label for choice in result.choices}
    sections = {title: lines for title, lines in presentation.sections.items() if title not in labels}
    remarks = {"Notes": presentation.notes, "Defaults that this result rests on": presentation.defaults}
    tables = [
        _table_card("Figures", main_table, id="figures") if choices is None else choices,
        *_list_cards(sections),
        *_further_tables(presentation, may_turn=is_whatif),
    ]
    charts = grid(*map(_chart_card, presentation.charts))
    figures = [charts, *tables] if isinstance(result, CacheResult) else [*tables, charts]
    return [_answer(result, presentation), *figures, *_list_cards(remarks)]


def _answer(result: SimulationResult, presentation: Presentation) -> html.Div | None:
    if not presentation.verdict:
        return None
    is_whole = result.state == "done" and not _has_refused_row(result)
    lines = [html.H2(presentation.verdict), html.P(presentation.lead)]
    if presentation.warning:
        lines.append(html.P(presentation.warning, className="warning"))
    return html.Div(lines, id="answer", className="verdict answer" if is_whole else "verdict bad")


def _no_result(result: SimulationResult, presentation: Presentation) -> html.Div:
    fallback = "It was cancelled before any run had ended." if result.state == "cancelled" else "Nothing ran."
    verdict = presentation.verdict or fallback
    reasons = [note for note in presentation.notes if note.lower().rstrip(".") not in verdict.lower()]
    return html.Div([html.H2(verdict), bullets(_shortened(reasons))], id="answer", className="verdict bad")


def _has_refused_row(result: SimulationResult) -> bool:
    return isinstance(result, WhatIfResult) and any(row.refused for row in result.rows)


def _further_tables(presentation: Presentation, *, may_turn: bool) -> list[html.Div]:
    tables = {
        title: each.narrowed() if may_turn else each for title, each in presentation.class_tables.items()
    }
    if not tables:
        return []
    cards = [_table_card(title, each) for title, each in tables.items()]
    are_narrow = all(len(each.headings) <= MAX_COLUMNS_SIDE_BY_SIDE for each in tables.values())
    return [html.Div(grid(*cards) if are_narrow else stack(*cards), id="classes")]


def _chart_card(chart: TitledFigure) -> html.Section:
    height_px = chart.figure["layout"].get("height", CHART_HEIGHT_PX)
    return plot_card(chart.title, graph(styled(chart.figure), height_px))


def _list_cards(lines_by_title: dict[str, list[str]]) -> list[html.Section]:
    return [card(title, bullets(_shortened(lines))) for title, lines in lines_by_title.items() if lines]


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= MAX_NOTES:
        return lines
    return [*lines[:MAX_NOTES], f"The HTML report has {len(lines) - MAX_NOTES:,} more."]


def _table_card(title: str, text: TextTable, **props: Any) -> html.Section:
    columns = [NumericColumn(name) if name in text.numeric_headings else name for name in text.headings]
    rows = [[html.Span(label, className="row-label"), *cells] for label, *cells in text.rows]
    drawn = table(columns, rows, if_empty="No deployment meets the SLO.")
    return card(title, drawn, basis="simulated", **props)
