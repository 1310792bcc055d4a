"""Calibrate from a table of benchmarks, by estimating each row in closed form with trial parameters."""

from collections.abc import Iterable
from typing import NamedTuple

from twin.analysis.calibration.fitting import PRIOR_WEIGHT, Comparison, fit_calibration
from twin.analysis.calibration.result import CalibrationResult
from twin.analysis.calibration.solve import SolverSettings
from twin.analysis.estimate.points import OperatingPoint, to_point
from twin.analysis.estimate.serving import estimate
from twin.errors import InputError
from twin.io.records import Record
from twin.specs.calibration import Calibration, Fit

COLUMN_WEIGHTS = {"tpot_ms": 1, "ttft_ms": 0.3, "prefill_tok_s_gpu": 1, "decode_tok_s_gpu": 1}
"""The columns that hold measurements. TTFT counts less, since the closed form has no opening burst."""
SETTINGS = SolverSettings(PRIOR_WEIGHT, step=0.02, rounds=15, max_efficiency=1)
MAX_ROWS = 2000


class MeasuredPoint(NamedTuple):
    point: OperatingPoint
    measured: dict[str, float]
    """The value in each measured column for which the closed form has a figure."""


def from_benchmarks(records: Iterable[Record], source: str) -> CalibrationResult:
    """Fit rows as `estimate` takes them, each with some measured columns. `source` names the table."""
    rows = _measured_points(records, source)

    def compare(calibration: Calibration) -> list[Comparison]:
        comparisons = []
        for row in rows:
            predicted = estimate(row.point, calibration)
            for column, measured in row.measured.items():
                comparisons.append(Comparison(getattr(predicted, column), measured, COLUMN_WEIGHTS[column]))
        return comparisons

    points = [row.point for row in rows]
    scope = Fit(
        gpus=sorted({point.hardware.gpu.preset or "custom" for point in points}),
        max_context_tokens=max(1, round(max(point.context_tokens for point in points))),
        source="a table of benchmarks",
    )
    engines = {point.calibration for point in points}
    start = Calibration(preset=engines.pop() if len(engines) == 1 else "generic")
    return fit_calibration(start, compare, scope, SETTINGS)


def _measured_points(records: Iterable[Record], source: str) -> list[MeasuredPoint]:
    """Return the rows that fit their GPUs and have a measurement."""
    rows: list[MeasuredPoint] = []
    for record in records:
        if len(rows) == MAX_ROWS:
            raise InputError(f"{source} has over {MAX_ROWS:,} rows; keep only those of one engine and GPU")
        point = to_point(record)
        predicted = estimate(point)
        measured = {}
        for column in COLUMN_WEIGHTS:
            value = record.number(column, 0)
            if value and getattr(predicted, column):
                measured[column] = value
        if measured:
            rows.append(MeasuredPoint(point, measured))
    if not rows:
        raise InputError(
            f"{source} has no row that fits its GPUs and has a measurement; "
            f"fill in one of the columns {', '.join(COLUMN_WEIGHTS)}"
        )
    return rows
