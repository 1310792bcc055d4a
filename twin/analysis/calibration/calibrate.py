"""A cluster's own parameters, from its telemetry or from a table of benchmarks."""

from collections.abc import Callable, Iterable
from math import exp, log
from statistics import fmean
from typing import Any

from twin.analysis.calibration.solve import Values, solve
from twin.analysis.estimate.points import OperatingPoint, to_point
from twin.analysis.estimate.serving import estimate
from twin.analysis.observation import Observation, predict
from twin.errors import InputError
from twin.io.records import Record
from twin.schema import Spec, brief
from twin.specs.calibration import Calibration, Fit

ENGINE = (
    "compute_efficiency",
    "attention_efficiency",
    "memory_efficiency",
    "kv_read_efficiency",
    "layer_s",
    "sequence_s",
    "launch_s",
)
LINKS = ("storage_efficiency", "transfer_efficiency")
WEIGHTS = {"tpot_s": 1, "requests_per_s": 1, "storage_read_s": 0.7, "ttft_s": 0.7}
COLUMNS = {"tpot_ms": 1, "ttft_ms": 0.3, "prefill_tok_s_gpu": 1, "decode_tok_s_gpu": 1}
MAX_ROWS = 2000
TYPICAL_RUNS = 42
"""Of the simulator, for each stretch of telemetry."""
PULL = 0.1
"""A measurement is trusted to 3%, and a parameter's first value to 30%."""
DETERMINED = 1 / 3
"""The data determines a parameter if it leaves this share of that doubt, or less."""

Pairs = list[tuple[float, float, float]]
"""Predicted, measured, and the weight."""


class Parameter(Spec):
    before: float
    after: float
    determined: bool
    """If not, the data says little of it, or only of its sum with others."""


class Calibrated(Spec):
    calibration: dict[str, Any]
    parameters: dict[str, Parameter]
    measurements: int
    error_before: float
    error_after: float
    """Both are means, over the data that was fitted."""
    assumptions: list[str] = []


def from_telemetry(observations: list[Observation], tell: Callable[[], None] = lambda: None) -> Calibrated:
    """The simulator is in the loop. `tell` is called after each of its runs."""

    def pairs(calibration: Calibration) -> Pairs:
        found = []
        for each in observations:
            cluster = each.scenario.cluster.model_copy(update={"calibration": calibration})
            predicted = predict(each.scenario.model_copy(update={"cluster": cluster}))[0]
            found += [
                (getattr(predicted, key) or measured, measured, weight)
                for key, weight in WEIGHTS.items()
                if (measured := getattr(each.measured, key))
            ]
            tell()
        return found

    cluster = observations[-1].scenario.cluster
    fit = Fit(
        gpus=sorted({side.hardware.gpu.preset or "custom" for side in (cluster.prefill, cluster.decode)}),
        max_context_tokens=max(each.scenario.workload.longest_tokens or 1 for each in observations),
        source="this cluster's telemetry",
    )
    found = _calibrate(cluster.calibration, ENGINE + LINKS, pairs, fit, step=0.2, rounds=4)
    assumptions = dict.fromkeys(line for each in observations for line in each.assumptions)
    return found.model_copy(update={"assumptions": list(assumptions)})


def from_benchmarks(records: Iterable[Record], source: str) -> Calibrated:
    """Rows as `estimate` takes them, each with some of the measured `COLUMNS`."""
    rows: list[tuple[OperatingPoint, dict[str, float]]] = []
    for record in records:
        if len(rows) == MAX_ROWS:
            raise InputError(f"{source} has over {MAX_ROWS:,} rows; keep those of one engine and GPU")
        point, measured = to_point(record), {key: record.number(key, 0) for key in COLUMNS}
        first = estimate(point)
        if known := {key: value for key, value in measured.items() if value and getattr(first, key)}:
            rows.append((point, known))
    if not rows:
        raise InputError(f"{source} has no row that fits its GPUs and has a measured {' or '.join(COLUMNS)}")

    def pairs(calibration: Calibration) -> Pairs:
        estimates = [(estimate(point, calibration), known) for point, known in rows]
        return [
            (getattr(ours, key), value, COLUMNS[key])
            for ours, known in estimates
            for key, value in known.items()
        ]

    engines = {point.calibration for point, _ in rows}
    fit = Fit(
        gpus=sorted({point.hardware.gpu.preset or "custom" for point, _ in rows}),
        max_context_tokens=max(1, round(max(point.context_tokens for point, _ in rows))),
        source="a table of benchmarks",
    )
    start = Calibration(preset=engines.pop() if len(engines) == 1 else "generic")
    return _calibrate(start, (*ENGINE, "request_s", *LINKS), pairs, fit, step=0.02, rounds=15)


def _calibrate(
    start: Calibration,
    names: tuple[str, ...],
    pairs: Callable[[Calibration], Pairs],
    fit: Fit,
    step: float,
    rounds: int,
) -> Calibrated:
    def log_errors(values: Values) -> list[float]:
        return [
            weight * log(ours / theirs) for ours, theirs, weight in pairs(start.model_copy(update=values))
        ]

    prior = {name: value for name in names if (value := getattr(start, name))}
    values, doubt = solve(log_errors, prior, PULL, step, rounds, highest_share=1, noise=0.02 * (step > 0.1))
    fitted = start.model_copy(update=values | {"fit": fit})
    before, after = (pairs(each) for each in (start, fitted))
    return Calibrated(
        calibration=brief(fitted),
        parameters={
            name: Parameter(before=prior[name], after=values[name], determined=doubt[name] <= DETERMINED)
            for name in prior
        },
        measurements=len(after),
        error_before=_mean_error(before),
        error_after=_mean_error(after),
    )


def _mean_error(pairs: Pairs) -> float:
    return exp(fmean(abs(log(ours / theirs)) for ours, theirs, _ in pairs)) - 1
