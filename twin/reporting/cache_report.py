"""The HTML report of a cache curve."""

from twin.analysis.cache_curve.result import CacheCurve
from twin.reporting.cache_charts import cache_charts
from twin.reporting.cache_tables import cache_notes, cache_table, cache_verdict
from twin.reporting.rendering import chart_html, render


def cache_report(curve: CacheCurve, name: str) -> str:
    charts = {
        chart.title: chart_html(chart.figure, include_plotly=position == 0)
        for position, chart in enumerate(cache_charts(curve))
    }
    return render(
        "simulation.html",
        name=name,
        verdict=cache_verdict(curve),
        charts=charts,
        lead=None,
        warning=None,
        has_terms=False,
        tables={"": cache_table(curve)},
        sections={},
        input=None,
        notes=cache_notes(curve),
        defaults=[],
    )
