"""A simulation's result as the text of a file."""

from typing import Literal

from twin.analysis.cache_curve.result import CacheCurve
from twin.analysis.metrics import Metric
from twin.analysis.planner.recommendation import Recommendation
from twin.analysis.simulation_result import (
    AdviceResult,
    CacheResult,
    PlanResult,
    ResultRow,
    SimulationResult,
    WhatIfResult,
)
from twin.reporting.advice_tables import advice_records
from twin.reporting.cache_tables import cache_records
from twin.reporting.csv_text import CsvRecord, class_prefix, csv_text
from twin.reporting.plan_tables import plan_records
from twin.reporting.presentation import presentation_of
from twin.reporting.whatif_tables import cluster_columns
from twin.specs.study import as_typed

ExportFormat = Literal["json", "csv", "html"]
MEDIA_TYPES: dict[ExportFormat, str] = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "html": "text/html; charset=utf-8",
}


def export(result: SimulationResult, file_format: ExportFormat) -> str:
    match file_format:
        case "json":
            return result.model_dump_json(indent=2)
        case "csv":
            return to_csv(result)
        case "html":
            from twin.reporting.simulation_report import simulation_report  # Plotly is slow to import.

            return simulation_report(result)


def to_csv(result: SimulationResult) -> str:
    """Return a line for each row of the result's table. Unknown figures are empty."""
    match result:
        case WhatIfResult():
            return csv_text(_point_records(result))
        case PlanResult(answer=Recommendation() as recommendation) if recommendation.shortlist:
            return csv_text(plan_records(recommendation))
        case AdviceResult(has_figures=True):
            return csv_text(advice_records(result))
        case CacheResult(answer=CacheCurve() as curve):
            return csv_text(cache_records(curve))
    return csv_text([{"state": result.state, "reason": presentation_of(result).verdict}])


def _point_records(result: WhatIfResult) -> list[CsvRecord]:
    """Return a record for each point. All have the same columns, though some lack a pool or a class."""
    clusters = cluster_columns(result)
    figures = [_figure_cells(row) for row in result.rows]
    empty_figures: CsvRecord = dict.fromkeys(column for cells in figures for column in cells)
    empty_settings: CsvRecord = dict.fromkeys(key for row in result.rows for key in row.settings)
    has_warm_up = any(row.after_warm_up for row in result.rows)
    records = []
    for position, row in enumerate(result.rows):
        settings = empty_settings | {key: _setting_cell(value) for key, value in row.settings.items()}
        cluster = {heading.lower(): cells[position] for heading, cells in clusters.items()}
        outcome: CsvRecord = {"after_warm_up": row.after_warm_up} if has_warm_up else {}
        if result.state != "done":
            outcome |= {"state": result.state, "errors": " ".join(result.errors)}
        outcome |= {"bottleneck": row.bottleneck, "refused": row.refused}
        records.append(
            {**settings, **cluster, "seeds": row.seeds, **empty_figures, **figures[position], **outcome}
        )
    return records


def _setting_cell(value: object) -> object:
    return as_typed(value) if isinstance(value, dict | list) else value


def _figure_cells(row: ResultRow) -> CsvRecord:
    by_prefix = {"": row.figures} | {class_prefix(name): figures for name, figures in row.classes.items()}
    cells: CsvRecord = {}
    for prefix, figures in by_prefix.items():
        for metric, interval in figures.items():
            column = f"{prefix}{metric}"
            cells[column] = interval.mean if interval else None
            if interval and interval.half_width is not None and metric is not Metric.SLO_MET:
                cells[f"{column}_low"] = interval.low
                cells[f"{column}_high"] = interval.high
            if interval and interval.range_high is not None:
                cells[f"{column}_range_low"] = interval.range_low
                cells[f"{column}_range_high"] = interval.range_high
    return cells
