"""What the terminal, the dashboard and the HTML report show of a result."""

from collections.abc import Mapping
from typing import NamedTuple

from twin.analysis.cache_curve.result import CacheCurve
from twin.analysis.planner.recommendation import Recommendation
from twin.analysis.simulation_result import (
    AdviceResult,
    CacheResult,
    PlanResult,
    ResultHeader,
    SimulationResult,
    WhatIfResult,
)
from twin.reporting.advice_charts import cost_chart
from twin.reporting.advice_tables import (
    adoption_sections,
    advice_notes,
    describe_today,
    further_tables,
    options_table,
)
from twin.reporting.cache_charts import cache_charts, hit_rate_chart
from twin.reporting.cache_tables import cache_notes, cache_table, cache_verdict
from twin.reporting.charts import TitledFigure
from twin.reporting.plan_charts import pareto_chart
from twin.reporting.plan_tables import plan_caveats, plan_notes, plan_table
from twin.reporting.text_table import TextTable
from twin.reporting.whatif_charts import whatif_charts
from twin.reporting.whatif_notes import whatif_defaults, whatif_notes
from twin.reporting.whatif_tables import class_tables, whatif_table
from twin.reporting.whatif_verdict import whatif_verdict


class Presentation(NamedTuple):
    verdict: str | None
    """The verdict is the answer in a sentence or two, or says why there is none."""
    table: TextTable
    class_tables: dict[str, TextTable]
    """These are further tables by their titles, such as one for each workload class of a what-if."""
    notes: list[str]
    defaults: list[str]
    """The figures rest on these values, which the scenario left as they were."""
    charts: list[TitledFigure]
    lead: str | None = None
    """The lead follows the verdict, and says what was asked."""
    warning: str | None = None
    """The warning comes before the figures, since it limits all of them."""
    sections: Mapping[str, list[str]] = {}
    """Each title has some sentences, such as the steps to adopt an option."""


def presentation_of(result: SimulationResult) -> Presentation:
    match result:
        case WhatIfResult():
            return _present_whatif(result.with_older_rows_labelled())
        case PlanResult(answer=Recommendation() as recommendation):
            return _present_plan(recommendation, result.assumptions)
        case AdviceResult(has_figures=True):
            return _present_advice(result)
        case CacheResult(answer=CacheCurve() as curve):
            return present_cache_curve(curve, result.assumptions)
    return Presentation(
        verdict=describe_no_answer(result),
        table=TextTable(headings=[], rows=[]),
        class_tables={},
        notes=result.errors + result.assumptions,
        defaults=[],
        charts=[],
    )


def describe_no_answer(result: ResultHeader) -> str:
    if result.state == "cancelled":
        return "This was cancelled before it had an answer."
    return f"This has no answer: {'; '.join(result.errors).removesuffix('.') or result.state}."


def _present_whatif(result: WhatIfResult) -> Presentation:
    return Presentation(
        verdict=whatif_verdict(result),
        table=whatif_table(result),
        class_tables=class_tables(result),
        notes=whatif_notes(result) + result.assumptions,
        defaults=whatif_defaults(result),
        charts=whatif_charts(result),
    )


def _present_plan(recommendation: Recommendation, assumptions: list[str]) -> Presentation:
    return Presentation(
        verdict=recommendation.verdict,
        table=plan_table(recommendation),
        class_tables={},
        notes=plan_notes(recommendation) + assumptions,
        defaults=recommendation.assumptions,
        charts=[pareto_chart(recommendation)],
        warning=recommendation.warning,
        sections=plan_caveats(recommendation),
    )


def _present_advice(advice: AdviceResult) -> Presentation:
    charts = [cost_chart(advice)]
    if advice.cache and advice.cache.knee_gb:
        chart = hit_rate_chart(advice.cache)
        charts.append(chart._replace(title=f"{chart.title}, if the demand goes on without end"))
    return Presentation(
        verdict=advice.verdict,
        table=options_table(advice),
        class_tables=further_tables(advice),
        notes=advice.assumptions + advice_notes(advice),
        defaults=advice.defaults,
        charts=charts,
        lead=describe_today(advice),
        warning=advice.warning,
        sections=adoption_sections(advice),
    )


def present_cache_curve(curve: CacheCurve, assumptions: list[str]) -> Presentation:
    return Presentation(
        verdict=cache_verdict(curve),
        table=cache_table(curve),
        class_tables={},
        notes=cache_notes(curve) + assumptions,
        defaults=[],
        charts=cache_charts(curve),
    )
