"""Plays a spread sample of published closed loops in the simulator, beside `twinpath estimate`.

The catalog's calibrations were fitted to these rows through the closed form. So this shows whether the
simulator, which was not fitted, tells the same story. docs/accuracy-cached.md has the figures.
"""

from argparse import ArgumentParser
from collections import defaultdict
from math import gcd, inf
from statistics import median
from typing import Any, NamedTuple

from benchmarks.checks.serving import FIGURE_NAMES, LAYOUT_NAMES, MAX_ERRORS
from benchmarks.common import TargetResult, data, finish, markdown_table, targets_table
from benchmarks.ladders.page import rewrite
from twin import InputError, simulate
from twin.analysis.estimate.points import (
    REQUIRED_COLUMNS,
    OperatingPoint,
    WorkerGroup,
    to_point,
)
from twin.analysis.estimate.serving import estimate
from twin.errors import validated
from twin.io.records import Record, read_records
from twin.specs.calibration import Calibration
from twin.specs.scenario import Scenario

TABLES = ("measured/serving.csv", "measured/disaggregated.csv")
SAMPLE_ROWS = 150
MOST_REQUESTS = 12_000
"""Longer runs are left out, so that the benchmark takes minutes."""


class Latency(NamedTuple):
    measured_ms: float
    simulated_ms: float
    estimated_ms: float


Latencies = dict[tuple[str, str], list[Latency]]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=SAMPLE_ROWS, help="Play this many rows of each layout.")
    parser.add_argument("--points", action="store_true", help="Print every row, too.")
    options = parser.parse_args()

    latencies: Latencies = defaultdict(list)
    for kind, layout in LAYOUT_NAMES.items():
        for row, point in spread_sample(kind, options.rows):
            try:
                compared = compare(row, point)
            except InputError as error:
                print(f"{point.id} is refused: {error}")
                continue
            for figure, latency in compared.items():
                latencies[layout, figure].append(latency)
                if options.points:
                    print(point.id, figure, *(f"{each:.1f}" for each in latency))
    print(errors_table(latencies), end="\n\n")
    targets = [_target(layout, figure, latencies[layout, figure]) for figure, layout in MAX_ERRORS]
    if options.rows == SAMPLE_ROWS:
        rewrite("closed loops", targets_table(targets), errors_table(latencies))
    finish(targets)


def spread_sample(kind: str, size: int) -> list[tuple[Record, OperatingPoint]]:
    """Return evenly spaced rows of that kind. The simulator has no pipeline parallelism."""
    rows = [row for table in TABLES for row in read_records(data(table), [REQUIRED_COLUMNS])]
    playable = []
    for row in rows:
        if row.text("kind") == kind and (row.has("tpot_ms") or row.has("tpot_p50_ms")):
            point = to_point(row)
            stages = max(each.stages for each in (point.workers, point.prefill_workers) if each)
            if stages == 1 and (point.requests or 0) <= MOST_REQUESTS:
                playable.append((row, point))
    size = min(size, len(playable))
    return [playable[number * len(playable) // size] for number in range(size)]


def compare(row: Record, point: OperatingPoint) -> dict[str, Latency]:
    """Return TPOT and TTFT, as means or, where the row has no mean, as medians."""
    result = simulate(scenario_of(point))
    estimated = estimate(point)
    if estimated.refused:
        raise InputError(estimated.refused)
    compared = {}
    for figure, simulated in {"tpot_ms": result.tpot_s, "ttft_ms": result.ttft_s}.items():
        by_column = {figure: simulated.mean, figure.replace("_ms", "_p50_ms"): simulated.p50}
        for column, simulated_s in by_column.items():
            if row.has(column) and simulated_s and figure not in compared:
                compared[figure] = Latency(row.number(column), 1000 * simulated_s, getattr(estimated, column))
    return compared


def scenario_of(point: OperatingPoint) -> Scenario:
    pools = {"colocated": _pool_of(point, point.workers)}
    if point.prefill_workers:
        pools = {"prefill": _pool_of(point, point.prefill_workers), "decode": _pool_of(point, point.workers)}
    admission_steps = Calibration(preset=point.calibration).admission_steps + point.polling_steps
    cluster = {
        "model": point.model,
        "precision": point.precision,
        "kv_dtype": point.kv_dtype,
        "mtp": point.mtp,
        "calibration": {"preset": point.calibration, "admission_steps": admission_steps},
        "storage": "none",
    }
    benchmark = {
        "input_tokens": _range_around(point.input_tokens, point.length_spread),
        "output_tokens": _range_around(point.output_tokens, point.length_spread),
        "requests": point.requests,
    }
    policy = {"preset": "stock", "batch_tokens": point.batch_tokens}
    if point.workers.max_batch_size < inf:  # A policy has one such limit, and decode's matters most.
        policy["batch_sequences"] = point.workers.max_batch_size
    workload = {"benchmark": benchmark, "agents": point.concurrency}
    return validated(Scenario, {"cluster": cluster | pools, "policy": policy, "workload": workload})


def _pool_of(point: OperatingPoint, workers: WorkerGroup) -> dict[str, Any]:
    """Return the workers as a pool. Where they do not fill whole nodes, the nodes are made smaller."""
    layout = workers.layout
    gpus = workers.count * layout.gpus
    node_gpus = gcd(gpus, point.hardware.gpus)
    hardware = point.hardware.model_copy(update={"gpus": node_gpus})
    return {
        "nodes": gpus // node_gpus,
        "hardware": hardware,
        "tp": layout.tp,
        "dp": layout.dp,
        "ep": layout.ep,
    }


def _range_around(mean: float, spread: float) -> list[int]:
    return [round(mean * (1 - spread / 2)), round(mean * (1 + spread / 2))]


def errors_table(latencies: Latencies) -> str:
    rows = []
    for (layout, figure), group in latencies.items():
        cells = [
            _error_cell([each.simulated_ms / each.measured_ms - 1 for each in group]),
            _error_cell([each.estimated_ms / each.measured_ms - 1 for each in group]),
            _error_cell([each.simulated_ms / each.estimated_ms - 1 for each in group]),
        ]
        rows.append([f"{FIGURE_NAMES[figure]}, {layout}", str(len(group)), *cells])
    return markdown_table(["figure", "rows", "simulator", "`estimate`", "simulator against `estimate`"], rows)


def _error_cell(errors: list[float]) -> str:
    return f"{median(map(abs, errors)):.1%} ({median(errors):+.1%})"


def _target(layout: str, figure: str, group: list[Latency]) -> TargetResult:
    error = median(abs(each.simulated_ms / each.measured_ms - 1) for each in group)
    most = MAX_ERRORS[figure, layout]
    name = f"simulated {FIGURE_NAMES[figure]}, {layout}"
    return TargetResult(name, f"{error:.1%}", f"{most:.0%}", error <= most)


if __name__ == "__main__":
    main()
