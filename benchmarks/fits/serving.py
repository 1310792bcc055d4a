"""GPU and engine parameters, from end-to-end serving benchmarks."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import log

from benchmarks.common import data
from twin.analysis.calibration.solve import Values, solve
from twin.analysis.estimate.points import REQUIRED_COLUMNS, OperatingPoint, to_point
from twin.analysis.estimate.serving import Estimate, estimate
from twin.io.records import Record, read_records
from twin.specs.calibration import Calibration

SHARED = (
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
BY_ENGINE = (
    "layer_s",
    "latent_layer_s",
    "router_s",
    "sequence_s",
    "launch_s",
    "activation_passes",
    "request_s",
)
ENGINES = ("vllm", "sglang", "trtllm")
INFERENCEMAX = "inferencemax_2025_10"

WEIGHTS = {
    (INFERENCEMAX, "agg_closed_loop"): {"tpot_ms": 1.0, "ttft_ms": 0.1},
    ("aic_dump_2026_04", "agg_closed_loop"): {"tpot_ms": 0.4},
    ("aic_nvidia_runs", "agg_closed_loop"): {"tpot_ms": 0.2},
    ("blog", "prefill"): {"prefill_tok_s_gpu": 1.0},
    ("blog", "decode"): {"decode_tok_s_gpu": 1.0},
}
"""What is fitted, by how far each source is trusted. Every other row is only a check."""


@dataclass
class Row:
    record: Record
    point: OperatingPoint

    @property
    def source(self) -> tuple[str, str]:
        return self.record.text("group"), self.point.kind

    @property
    def pair(self) -> tuple[str, str]:
        return self.record.text("model"), self.record.text("gpu")

    def log_error(self, predicted: Estimate, figure: str) -> float | None:
        value = getattr(predicted, figure)
        return log(value / self.record.number(figure)) if value and self.record.has(figure) else None


def rows() -> list[Row]:
    return [
        Row(record, to_point(record))
        for record in read_records(data("measured/serving.csv"), [REQUIRED_COLUMNS])
    ]


def calibrations(network: Values, values: Values) -> dict[str, Values]:
    """An engine's own value is the shared one times a factor, which the fit holds near 1."""
    generic = network | {name: values[name] for name in SHARED}
    return {"generic": generic} | {
        engine: generic | {name: generic[name] * values[f"{engine}.{name}"] for name in BY_ENGINE}
        for engine in ENGINES
    }


def predict(network: Values, values: Values, some: Iterable[Row]) -> list[Estimate]:
    specs = {name: Calibration.model_validate(own) for name, own in calibrations(network, values).items()}
    return [estimate(row.point, specs[row.point.calibration]) for row in some]


def fit(network: Values, measured: list[Row]) -> Values:
    fitted = [row for row in measured if row.source in WEIGHTS]

    def log_errors(values: Values) -> list[float]:
        return [
            weight * (row.log_error(predicted, figure) or 0)
            for row, predicted in zip(fitted, predict(network, values, fitted), strict=True)
            for figure, weight in WEIGHTS[row.source].items()
        ]

    prior = {name: getattr(Calibration(), name) for name in SHARED}
    return solve(
        log_errors, prior | {f"{engine}.{name}": 1.0 for engine in ENGINES for name in BY_ENGINE}, pull=0.3
    ).values
