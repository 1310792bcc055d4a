"""The HTML report of a simulation."""

import json

from twin.analysis.simulation_result import SimulationResult
from twin.reporting.presentation import presentation_of
from twin.reporting.rendering import chart_html, render

DEFAULT_NAMES = {"study": "What-if", "plan": "Plan", "advice": "Advice", "cache": "Cache size"}


def simulation_report(result: SimulationResult) -> str:
    presentation = presentation_of(result)
    charts = {
        chart.title: chart_html(chart.figure, include_plotly=position == 0)
        for position, chart in enumerate(presentation.charts)
    }
    tables = {"": presentation.table, **presentation.class_tables}
    if result.kind == "study":
        tables = {title: table.narrowed() for title, table in tables.items()}
    return render(
        "simulation.html",
        name=result.name or DEFAULT_NAMES[result.kind],
        verdict=presentation.verdict,
        lead=presentation.lead,
        warning=presentation.warning,
        tables=tables,
        sections=presentation.sections,
        notes=presentation.notes,
        defaults=presentation.defaults,
        charts=charts,
        has_terms=result.kind in ("advice", "plan"),  # Their readers include those who hold the budget.
        version=result.version,
        input=json.dumps(result.input, indent=1),
    )
