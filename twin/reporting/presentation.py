"""What the terminal, the dashboard and the HTML report show of a what-if or a plan."""

from typing import NamedTuple

from twin.analysis.simulation_result import PlanResult, SimulationResult, WhatIfResult
from twin.reporting.charts import TitledFigure
from twin.reporting.plan_charts import pareto_chart
from twin.reporting.plan_tables import plan_notes, plan_table
from twin.reporting.text_table import TextTable
from twin.reporting.whatif_charts import whatif_charts
from twin.reporting.whatif_tables import whatif_notes, whatif_table


class Presentation(NamedTuple):
    verdict: str | None
    """Only a plan has a verdict, which says what to deploy."""
    table: TextTable
    notes: list[str]
    charts: list[TitledFigure]


def presentation_of(result: SimulationResult) -> Presentation:
    if isinstance(result, PlanResult):
        return _present_plan(result)
    return _present_whatif(result)


def _present_whatif(result: WhatIfResult) -> Presentation:
    return Presentation(
        verdict=None,
        table=whatif_table(result),
        notes=result.errors + whatif_notes(result) + result.assumptions,
        charts=whatif_charts(result),
    )


def _present_plan(result: PlanResult) -> Presentation:
    recommendation = result.answer
    if recommendation is None:
        notes = result.errors + result.assumptions
        return Presentation(verdict=None, table=TextTable(headings=[], rows=[]), notes=notes, charts=[])
    return Presentation(
        verdict=recommendation.verdict,
        table=plan_table(recommendation),
        notes=plan_notes(recommendation) + result.assumptions,
        charts=[pareto_chart(recommendation)],
    )
