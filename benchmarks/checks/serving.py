"""`twinpath estimate` against public serving benchmarks."""

from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import combinations
from math import expm1
from statistics import median

from benchmarks.checks.plots import scatter
from benchmarks.common import Target, markdown_table
from benchmarks.fits import collectives, serving
from benchmarks.fits.serving import INFERENCEMAX, WEIGHTS, Row
from twin.analysis.estimate.serving import Estimate, estimate

FIGURES = {
    "tpot_ms": "TPOT",
    "ttft_ms": "TTFT",
    "prefill_tok_s_gpu": "prefill throughput",
    "decode_tok_s_gpu": "decode throughput",
    "e2e_output_tok_s_gpu": "output throughput",
}
Predicted = list[tuple[Row, Estimate]]


def _held_out(pair: tuple[str, str]) -> Predicted:
    """The pair's rows leave every source, since the sources overlap."""
    network, rows = collectives.fit(), serving.rows()
    values = serving.fit(network, [row for row in rows if row.pair != pair])
    own = [row for row in rows if row.pair == pair and row.source[0] == INFERENCEMAX]
    return list(zip(own, serving.predict(network, values, own), strict=True))


def _errors(predicted: Predicted, figure: str) -> list[float]:
    return [expm1(error) for row, each in predicted if (error := row.log_error(each, figure)) is not None]


def _summary(errors: list[float]) -> list[str]:
    return [str(len(errors)), f"{median(map(abs, errors)):.1%}", f"{median(errors):+.1%}"]


def closed_form(targets: list[Target]) -> dict[str, str]:
    shipped = [(row, estimate(row.point)) for row in serving.rows()]
    pairs = sorted({row.pair for row, _ in shipped if row.source[0] == INFERENCEMAX})
    with ProcessPoolExecutor() as pool:
        by_pair = dict(zip(pairs, pool.map(_held_out, pairs), strict=True))
    held_out = [each for predicted in by_pair.values() for each in predicted]
    disaggregated = [(row, each) for row, each in shipped if row.point.prefill_workers]
    for name, predicted, most in (
        ("InferenceMAX, pair left out", held_out, 0.1),
        ("disaggregated, not fitted", disaggregated, 0.25),
    ):
        error = median(map(abs, _errors(predicted, "tpot_ms")))
        targets.append(Target(f"Median TPOT error, {name}", f"{error:.1%}", f"{most:.0%}", error <= most))

    groups = {" on ".join(pair): predicted for pair, predicted in by_pair.items()} | {
        "disaggregated": disaggregated
    }
    points = {
        name: [(row.record.number("tpot_ms"), each.tpot_ms or 0) for row, each in rows]
        for name, rows in groups.items()
    }
    worst = sorted(
        held_out + disaggregated, key=lambda both: -abs(both[0].log_error(both[1], "tpot_ms") or 0)
    )[:6]
    return {
        "tpot_plot": scatter("tpot", "TPOT, ms", points),
        "held_out": markdown_table(
            ["left out", "rows", "TPOT error", "TPOT bias", "TTFT error", "TTFT bias"],
            [
                [
                    " on ".join(pair),
                    *_summary(_errors(rows, "tpot_ms")),
                    *_summary(_errors(rows, "ttft_ms"))[1:],
                ]
                for pair, rows in by_pair.items()
            ],
        ),
        "worst_tpot": markdown_table(
            ["row", "model", "GPU", "layout", "clients", "measured, ms", "estimated, ms"],
            [
                [
                    each.id,
                    *row.pair,
                    str(row.point.workers.layout),
                    str(row.point.concurrency),
                    f"{row.record.number('tpot_ms'):.1f}",
                    f"{each.tpot_ms:.1f}",
                ]
                for row, each in worst
            ],
        ),
        "sources": _by_source(shipped),
        "refused": str(sum(each.refused is not None for _, each in shipped)),
        "ratios": markdown_table(
            ["GPUs", "parameters", "pairs of rows", "error", "bias"],
            _ratios(held_out, "pair left out") + _ratios(shipped, "as shipped"),
        ),
    }


def _by_source(shipped: Predicted) -> str:
    rows = []
    for source in sorted({row.source for row, _ in shipped}):
        own = [(row, each) for row, each in shipped if row.source == source]
        for figure, name in FIGURES.items():
            if errors := _errors(own, figure):
                rows.append(
                    [*source, name, "yes" if figure in WEIGHTS.get(source, ()) else "no", *_summary(errors)]
                )
        if source[0] == "qwen_speed":  # one request at a time, of which only the whole duration is published
            seconds = [
                ((each.ttft_ms or 0) + (each.tpot_ms or 0) * row.point.output_tokens) / 1e3
                for row, each in own
            ]
            rates = [
                (row.point.input_tokens + row.point.output_tokens) / s / row.record.count("num_gpus")
                for (row, _), s in zip(own, seconds, strict=True)
            ]
            errors = [
                rate / row.record.number("e2e_total_tok_s_gpu") - 1
                for (row, _), rate in zip(own, rates, strict=True)
            ]
            rows.append([*source, "total throughput", "no", *_summary(errors)])
    return markdown_table(["source", "kind", "figure", "fitted", "rows", "error", "bias"], rows)


def _ratios(predicted: Predicted, label: str) -> list[list[str]]:
    """Between rows of one source that differ only in their GPU."""
    alike = defaultdict[object, dict[str, float]](dict)
    for row, each in predicted:
        if (error := row.log_error(each, "tpot_ms")) is not None:
            point = row.point
            setting = replace(point, id="", hardware=predicted[0][0].point.hardware, assumptions=())
            alike[row.source, repr(setting)][row.pair[1]] = error
    errors = defaultdict[str, list[float]](list)
    for by_gpu in alike.values():
        for first, second in combinations(sorted(by_gpu), 2):
            errors[f"{first} / {second}"].append(expm1(by_gpu[first] - by_gpu[second]))
    return [[gpus, label, *_summary(found)] for gpus, found in sorted(errors.items()) if len(found) >= 10]
