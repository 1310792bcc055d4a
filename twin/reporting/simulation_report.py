"""The HTML report of a simulation."""

import json

from twin.analysis.simulation_result import SimulationResult
from twin.reporting.presentation import Presentation, presentation_of
from twin.reporting.rendering import charts_html, render

DEFAULT_NAMES = {"study": "What-if", "plan": "Plan", "advice": "Advice", "cache": "Cache size"}


def simulation_report(result: SimulationResult) -> str:
    return presentation_report(
        result.name or DEFAULT_NAMES[result.kind],
        presentation_of(result),
        may_turn_tables=result.kind == "study",
        has_terms=result.kind in ("advice", "plan"),  # Their readers include those who hold the budget.
        version=result.version,
        input_json=json.dumps(result.input, indent=1),
    )


def presentation_report(
    name: str,
    presentation: Presentation,
    *,
    may_turn_tables: bool = False,
    has_terms: bool = False,
    version: str = "",
    input_json: str = "",
) -> str:
    """Return the report. With `input_json`, it ends with that input and the version that ran it."""
    titles = [chart.title for chart in presentation.charts]
    charts = charts_html(chart.figure for chart in presentation.charts)
    tables = {"": presentation.table, **presentation.class_tables}
    if may_turn_tables:
        tables = {title: table.narrowed() for title, table in tables.items()}
    return render(
        "simulation.html",
        name=name,
        verdict=presentation.verdict,
        lead=presentation.lead,
        warning=presentation.warning,
        tables=tables,
        sections=presentation.sections,
        notes=presentation.notes,
        defaults=presentation.defaults,
        charts=dict(zip(titles, charts, strict=True)),
        has_terms=has_terms,
        version=version,
        input=input_json,
    )
