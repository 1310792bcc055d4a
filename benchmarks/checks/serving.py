"""Compare `twinpath estimate` with public serving benchmarks."""

from collections import defaultdict
from dataclasses import fields
from itertools import combinations
from math import expm1
from statistics import median
from typing import NamedTuple

from benchmarks.checks.plots import ScatterPoint, scatter
from benchmarks.common import TargetResult, markdown_table
from benchmarks.fits import collectives, serving
from benchmarks.fits.serving import FITTED_WEIGHTS, BenchmarkRow, ModelOnGpu, ServingFit
from twin.analysis.estimate.points import CLOSED_LOOP_KINDS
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
LAYOUT_NAMES = {"agg_closed_loop": "colocated", "disagg_closed_loop": "disaggregated"}
MAX_ERRORS = {
    ("tpot_ms", "colocated"): 0.08,
    ("tpot_ms", "disaggregated"): 0.15,
    ("ttft_ms", "colocated"): 0.3,
    ("ttft_ms", "disaggregated"): 0.4,
}
WORST_ROWS = 6
MIN_RATIO_PAIRS = 10


class EstimatedRow(NamedTuple):
    row: BenchmarkRow
    estimate: Estimate

    def log_error(self, figure: str) -> float | None:
        return self.row.log_error(self.estimate, figure)

    @property
    def layout(self) -> str:
        return LAYOUT_NAMES[self.row.point.kind]

    @property
    def tpot_ms(self) -> ScatterPoint:
        """The measured and the estimated TPOT, which are medians if the row has no mean."""
        column = self.row.column("tpot_ms")
        return ScatterPoint(self.row.record.number(column), getattr(self.estimate, column))


def closed_form(targets: list[TargetResult]) -> dict[str, str]:
    """Return the parts of the page about the closed form, by their names in the template."""
    rows = serving.benchmark_rows()
    shipped = [EstimatedRow(row, estimate(row.point)) for row in rows]
    held_out = _estimate_held_out(rows)
    by_layout = {name: [each for each in held_out if each.layout == name] for name in LAYOUT_NAMES.values()}

    for (figure, layout), max_error in MAX_ERRORS.items():
        errors = _errors(by_layout[layout], figure)
        name = f"Median {FIGURE_NAMES[figure]} error, {layout}, pair left out ({len(errors):,} rows)"
        error = _median_size(errors)
        targets.append(TargetResult(name, f"{error:.1%}", f"{max_error:.0%}", error <= max_error))

    plotted = {name: [each.tpot_ms for each in _with_tpot(rows)] for name, rows in by_layout.items()}
    ratio_rows = _gpu_ratio_rows(held_out, "pair left out") + _gpu_ratio_rows(shipped, "as shipped")
    return {
        "tpot_plot": scatter("tpot", "TPOT, ms", plotted),
        "held_out": _held_out_table(held_out),
        "worst_tpot": _worst_tpot_table(held_out),
        "sources": sources_table(shipped),
        "refused": str(len([each for each in shipped if each.estimate.refused])),
        "ratios": markdown_table(["GPUs", "parameters", "pairs of rows", "error", "bias"], ratio_rows),
    }


def _estimate_held_out(rows: list[BenchmarkRow]) -> list[EstimatedRow]:
    """Estimate each pair's closed loops from a fit without it. It leaves every source, as they overlap."""
    network = collectives.fit()
    fit = ServingFit(network, rows)
    by_pair = defaultdict[ModelOnGpu, list[BenchmarkRow]](list)
    for row in rows:
        if row.source in FITTED_WEIGHTS and row.point.kind in CLOSED_LOOP_KINDS:
            by_pair[row.pair].append(row)
    held_out: list[EstimatedRow] = []
    for pair, own in by_pair.items():
        held_out += map(EstimatedRow, own, serving.predict(network, fit.without(pair), own))
    return held_out


def _errors(rows: list[EstimatedRow], figure: str) -> list[float]:
    """Return predicted / measured - 1 for each row that has both."""
    log_errors = (each.log_error(figure) for each in rows)
    return [expm1(log_error) for log_error in log_errors if log_error is not None]


def _median_size(errors: list[float]) -> float:
    return median(abs(error) for error in errors)


def _error_and_bias(errors: list[float]) -> list[str]:
    if not errors:
        return ["not measured", ""]
    return [f"{_median_size(errors):.1%}", f"{median(errors):+.1%}"]


def _with_tpot(rows: list[EstimatedRow]) -> list[EstimatedRow]:
    return [each for each in rows if each.log_error("tpot_ms") is not None]


def _held_out_table(held_out: list[EstimatedRow]) -> str:
    table = []
    for layout, pair in sorted({(each.layout, each.row.pair) for each in held_out}):
        rows = [each for each in held_out if each.layout == layout and each.row.pair == pair]
        tpot = _errors(rows, "tpot_ms")
        ttft = _errors(rows, "ttft_ms")
        table.append([str(pair), layout, str(len(ttft)), *_error_and_bias(tpot), *_error_and_bias(ttft)])
    headings = ["left out", "layout", "rows", "TPOT error", "TPOT bias", "TTFT error", "TTFT bias"]
    return markdown_table(headings, table)


def _worst_tpot_table(rows: list[EstimatedRow]) -> str:
    worst = sorted(rows, key=lambda each: abs(each.log_error("tpot_ms") or 0), reverse=True)[:WORST_ROWS]
    table = [
        [
            each.row.point.id,
            each.row.pair.model,
            each.row.pair.gpu,
            str(each.row.point.workers.layout),
            str(each.row.point.concurrency),
            *(f"{tpot_ms:.1f}" for tpot_ms in each.tpot_ms),
        ]
        for each in worst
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
