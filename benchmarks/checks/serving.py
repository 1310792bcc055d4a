"""Compare `twinpath estimate` with public serving benchmarks."""

from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from itertools import combinations
from math import expm1
from statistics import median
from typing import NamedTuple

from benchmarks.checks.plots import ScatterPoint, scatter
from benchmarks.common import TargetResult, markdown_table
from benchmarks.fits import collectives, serving
from benchmarks.fits.serving import FITTED_WEIGHTS, INFERENCEMAX, BenchmarkRow, ModelOnGpu
from twin.analysis.estimate.serving import MS_PER_S, Estimate, estimate

FIGURE_NAMES = {
    "tpot_ms": "TPOT",
    "ttft_ms": "TTFT",
    "prefill_tok_s_gpu": "prefill throughput",
    "decode_tok_s_gpu": "decode throughput",
    "e2e_output_tok_s_gpu": "output throughput",
}
SINGLE_REQUEST_GROUP = "qwen_speed"
"""This source runs one request at a time, and publishes only its total throughput."""
MAX_HELD_OUT_ERROR = 0.1
MAX_DISAGGREGATED_ERROR = 0.25
WORST_ROWS = 6
MIN_RATIO_PAIRS = 10


class EstimatedRow(NamedTuple):
    row: BenchmarkRow
    estimate: Estimate

    def log_error(self, figure: str) -> float | None:
        return self.row.log_error(self.estimate, figure)


def closed_form(targets: list[TargetResult]) -> dict[str, str]:
    """Return the parts of the page about the closed form, by their names in the template."""
    shipped = [EstimatedRow(row, estimate(row.point)) for row in serving.benchmark_rows()]
    pairs = sorted({each.row.pair for each in shipped if each.row.source.group == INFERENCEMAX})
    with ProcessPoolExecutor() as pool:
        by_pair = dict(zip(pairs, pool.map(_estimate_held_out, pairs), strict=True))
    held_out = [each for rows in by_pair.values() for each in rows]
    disaggregated = [each for each in shipped if each.row.point.prefill_workers]

    targets.append(_tpot_target("InferenceMAX, pair left out", held_out, MAX_HELD_OUT_ERROR))
    targets.append(_tpot_target("disaggregated, not fitted", disaggregated, MAX_DISAGGREGATED_ERROR))

    plotted = {str(pair): _tpot_points(rows) for pair, rows in by_pair.items()}
    plotted["disaggregated"] = _tpot_points(disaggregated)
    ratio_rows = _gpu_ratio_rows(held_out, "pair left out") + _gpu_ratio_rows(shipped, "as shipped")
    return {
        "tpot_plot": scatter("tpot", "TPOT, ms", plotted),
        "held_out": _held_out_table(by_pair),
        "worst_tpot": _worst_tpot_table(held_out + disaggregated),
        "sources": sources_table(shipped),
        "refused": str(len([each for each in shipped if each.estimate.refused])),
        "ratios": markdown_table(["GPUs", "parameters", "pairs of rows", "error", "bias"], ratio_rows),
    }


def _estimate_held_out(pair: ModelOnGpu) -> list[EstimatedRow]:
    """Estimate a pair's InferenceMAX rows from a fit without it. It leaves every source, as they overlap."""
    network = collectives.fit()
    rows = serving.benchmark_rows()
    fitted = serving.fit(network, [row for row in rows if row.pair != pair])
    own = [row for row in rows if row.pair == pair and row.source.group == INFERENCEMAX]
    estimates = serving.predict(network, fitted, own)
    return [EstimatedRow(row, estimated) for row, estimated in zip(own, estimates, strict=True)]


def _errors(rows: list[EstimatedRow], figure: str) -> list[float]:
    """Return predicted / measured - 1 for each row that has both."""
    log_errors = (each.log_error(figure) for each in rows)
    return [expm1(log_error) for log_error in log_errors if log_error is not None]


def _median_size(errors: list[float]) -> float:
    return median(abs(error) for error in errors)


def _error_and_bias(errors: list[float]) -> list[str]:
    return [f"{_median_size(errors):.1%}", f"{median(errors):+.1%}"]


def _tpot_target(name: str, rows: list[EstimatedRow], max_error: float) -> TargetResult:
    error = _median_size(_errors(rows, "tpot_ms"))
    return TargetResult(f"Median TPOT error, {name}", f"{error:.1%}", f"{max_error:.0%}", error <= max_error)


def _tpot_points(rows: list[EstimatedRow]) -> list[ScatterPoint]:
    return [
        ScatterPoint(row.record.number("tpot_ms"), estimated.tpot_ms)
        for row, estimated in rows
        if estimated.tpot_ms
    ]


def _held_out_table(by_pair: dict[ModelOnGpu, list[EstimatedRow]]) -> str:
    table = []
    for pair, rows in by_pair.items():
        tpot = _errors(rows, "tpot_ms")
        ttft = _errors(rows, "ttft_ms")
        table.append([str(pair), str(len(tpot)), *_error_and_bias(tpot), *_error_and_bias(ttft)])
    return markdown_table(["left out", "rows", "TPOT error", "TPOT bias", "TTFT error", "TTFT bias"], table)


def _worst_tpot_table(rows: list[EstimatedRow]) -> str:
    worst = sorted(rows, key=lambda each: abs(each.log_error("tpot_ms") or 0), reverse=True)[:WORST_ROWS]
    table = [
        [
            row.point.id,
            row.pair.model,
            row.pair.gpu,
            str(row.point.workers.layout),
            str(row.point.concurrency),
            f"{row.record.number('tpot_ms'):.1f}",
            f"{estimated.tpot_ms:.1f}",
        ]
        for row, estimated in worst
    ]
    headings = ["row", "model", "GPU", "layout", "clients", "measured TPOT, ms", "estimated TPOT, ms"]
    return markdown_table(headings, table)


def sources_table(shipped: list[EstimatedRow]) -> str:
    table = []
    for source in sorted({each.row.source for each in shipped}):
        rows = [each for each in shipped if each.row.source == source]
        for figure, name in FIGURE_NAMES.items():
            errors = _errors(rows, figure)
            if errors:
                fitted = "yes" if figure in FITTED_WEIGHTS.get(source, {}) else "no"
                table.append([*source, name, fitted, str(len(errors)), *_error_and_bias(errors)])
        if source.group == SINGLE_REQUEST_GROUP:
            errors = [_total_throughput_error(each) for each in rows]
            table.append([*source, "total throughput", "no", str(len(errors)), *_error_and_bias(errors)])
    return markdown_table(["source", "kind", "figure", "fitted", "rows", "error", "bias"], table)


def _total_throughput_error(single_request: EstimatedRow) -> float:
    row, estimated = single_request
    assert estimated.ttft_ms
    assert estimated.tpot_ms
    request_s = (estimated.ttft_ms + estimated.tpot_ms * row.point.output_tokens) / MS_PER_S
    tokens_per_s = (row.point.input_tokens + row.point.output_tokens) / request_s
    return tokens_per_s / row.record.count("num_gpus") / row.record.number("e2e_total_tok_s_gpu") - 1


def _gpu_ratio_rows(rows: list[EstimatedRow], parameters: str) -> list[list[str]]:
    """Return the error in the ratio of two GPUs' TPOT, over rows that differ only in their GPU."""
    log_errors_by_setup = defaultdict[str, dict[str, float]](dict)
    for each in rows:
        log_error = each.log_error("tpot_ms")
        if log_error is not None:
            log_errors_by_setup[_setup_apart_from_gpu(each.row)][each.row.pair.gpu] = log_error

    ratio_errors = defaultdict[str, list[float]](list)
    for by_gpu in log_errors_by_setup.values():
        for first, second in combinations(sorted(by_gpu), 2):
            ratio_errors[f"{first} / {second}"].append(expm1(by_gpu[first] - by_gpu[second]))
    return [
        [gpus, parameters, str(len(errors)), *_error_and_bias(errors)]
        for gpus, errors in sorted(ratio_errors.items())
        if len(errors) >= MIN_RATIO_PAIRS
    ]


def _setup_apart_from_gpu(row: BenchmarkRow) -> str:
    """Return a key that is equal for rows of one source that differ only in their GPU."""
    names = [field.name for field in fields(row.point) if field.name not in ("id", "hardware", "assumptions")]
    return repr([row.source, *(getattr(row.point, name) for name in names)])
