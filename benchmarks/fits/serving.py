"""Fit the GPU's and the engines' parameters to end-to-end serving benchmarks."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import log
from typing import NamedTuple

from benchmarks.common import data
from twin.analysis.calibration.solve import ParameterValues, SolverSettings, solve
from twin.analysis.estimate.points import REQUIRED_COLUMNS, OperatingPoint, to_point
from twin.analysis.estimate.serving import Estimate, estimate
from twin.io.records import Record, read_records
from twin.specs.calibration import Calibration

SHARED_PARAMETERS = (
    "compute_efficiency",
    "block_scale_efficiency",
    "widening_efficiency",
    "memory_efficiency",
    "attention_efficiency",
    "kv_read_efficiency",
    "expert_skew",
    "activation_passes",
    "layer_s",
    "latent_layer_s",
    "router_s",
    "kernel_scaling",
    "sequence_s",
    "launch_s",
    "request_s",
    "overlap",
)
ENGINE_PARAMETERS = (
    "layer_s",
    "latent_layer_s",
    "router_s",
    "sequence_s",
    "launch_s",
    "activation_passes",
    "request_s",
)
"""An engine's own value of each of these is the shared value times a factor, which the fit holds near 1."""
ENGINES = ("vllm", "sglang", "trtllm")
SETTINGS = SolverSettings(prior_weight=0.3)
INFERENCEMAX = "inferencemax_2025_10"


class BenchmarkSource(NamedTuple):
    group: str
    kind: str


class ModelOnGpu(NamedTuple):
    model: str
    gpu: str

    def __str__(self) -> str:
        return f"{self.model} on {self.gpu}"


FITTED_WEIGHTS = {
    BenchmarkSource(INFERENCEMAX, "agg_closed_loop"): {"tpot_ms": 1.0, "ttft_ms": 0.1},
    BenchmarkSource("aic_dump_2026_04", "agg_closed_loop"): {"tpot_ms": 0.4},
    BenchmarkSource("aic_nvidia_runs", "agg_closed_loop"): {"tpot_ms": 0.2},
    BenchmarkSource("blog", "prefill"): {"prefill_tok_s_gpu": 1.0},
    BenchmarkSource("blog", "decode"): {"decode_tok_s_gpu": 1.0},
}
"""These figures are fitted, each weighted by how far its source is trusted. The others are only checks."""


@dataclass
class BenchmarkRow:
    record: Record
    point: OperatingPoint

    @property
    def source(self) -> BenchmarkSource:
        return BenchmarkSource(self.record.text("group"), self.point.kind)

    @property
    def pair(self) -> ModelOnGpu:
        return ModelOnGpu(self.record.text("model"), self.record.text("gpu"))

    def log_error(self, predicted: Estimate, figure: str) -> float | None:
        """Return log(predicted / measured), or None if either lacks the figure."""
        value = getattr(predicted, figure)
        if not value or not self.record.has(figure):
            return None
        return log(value / self.record.number(figure))


def benchmark_rows() -> list[BenchmarkRow]:
    records = read_records(data("measured/serving.csv"), [REQUIRED_COLUMNS])
    return [BenchmarkRow(record, to_point(record)) for record in records]


def calibrations(network: ParameterValues, fitted: ParameterValues) -> dict[str, ParameterValues]:
    """Return the values of `generic` and of each engine, from the network's fit and from `fit`'s."""
    generic = network | {name: fitted[name] for name in SHARED_PARAMETERS}
    by_name = {"generic": generic}
    for engine in ENGINES:
        own = {name: generic[name] * fitted[_factor_name(engine, name)] for name in ENGINE_PARAMETERS}
        by_name[engine] = generic | own
    return by_name


def predict(
    network: ParameterValues, fitted: ParameterValues, rows: Iterable[BenchmarkRow]
) -> list[Estimate]:
    values_by_name = calibrations(network, fitted)
    by_name = {name: Calibration.model_validate(values) for name, values in values_by_name.items()}
    return [estimate(row.point, by_name[row.point.calibration]) for row in rows]


def fit(network: ParameterValues, measured: list[BenchmarkRow]) -> ParameterValues:
    """Return the shared parameters and the engines' factors, with the network's parameters held fixed."""
    rows = [row for row in measured if row.source in FITTED_WEIGHTS]

    def log_errors(values: ParameterValues) -> list[float]:
        errors = []
        for row, predicted in zip(rows, predict(network, values, rows), strict=True):
            for figure, weight in FITTED_WEIGHTS[row.source].items():
                # A row that is refused has no error, whatever the parameters.
                errors.append(weight * (row.log_error(predicted, figure) or 0))
        return errors

    defaults = Calibration()
    shared = {name: getattr(defaults, name) for name in SHARED_PARAMETERS}
    factors = {_factor_name(engine, name): 1.0 for engine in ENGINES for name in ENGINE_PARAMETERS}
    return solve(log_errors, shared | factors, SETTINGS).values


def _factor_name(engine: str, parameter: str) -> str:
    return f"{engine}.{parameter}"
