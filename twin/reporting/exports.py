"""A what-if's or a plan's result as the text of a file."""

import csv
from io import StringIO
from typing import Literal

from twin.analysis.planner.recommendation import Deployment
from twin.analysis.simulation_result import PlanResult, ResultRow, SimulationResult

ExportFormat = Literal["json", "csv", "html"]
MEDIA_TYPES: dict[ExportFormat, str] = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "html": "text/html; charset=utf-8",
}
FORMULA_PREFIXES = ("=", "+", "-", "@")

CsvRecord = dict[str, object]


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
    """Return a line for each point, or each deployment on the front. Unknown figures are empty."""
    if isinstance(result, PlanResult):
        front = result.answer.front if result.answer else []
        records = [_deployment_record(deployment) for deployment in front]
    else:
        records = [_row_record(row) for row in result.rows]

    columns = dict.fromkeys(column for record in records for column in record)
    text = StringIO()
    writer = csv.DictWriter(text, ["basis", *columns])
    writer.writeheader()
    for record in records:
        cells = {column: _escape_formula(value) for column, value in record.items()}
        writer.writerow({"basis": result.basis, **cells})
    return text.getvalue()


def _deployment_record(deployment: Deployment) -> CsvRecord:
    record: CsvRecord = deployment.model_dump(exclude={"sides", "scenario"})
    for role, layout in deployment.sides.items():
        for key, value in layout:
            record[f"{role}_{key}"] = value
    return record


def _row_record(row: ResultRow) -> CsvRecord:
    record: CsvRecord = {**row.settings, "seeds": row.seeds}
    for metric, interval in row.figures.items():
        record[metric] = row.mean(metric)
        if interval and interval.half_width is not None:
            record[f"{metric}_low"] = interval.low
            record[f"{metric}_high"] = interval.high
    record["bottleneck"] = row.bottleneck
    record["refused"] = row.refused
    return record


def _escape_formula(value: object) -> object:
    """Put a quote before text that a spreadsheet would otherwise run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value
