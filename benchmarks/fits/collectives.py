"""Fit the network's parameters to timed all-reduces, dispatches and combines."""

from math import log

from benchmarks.common import data
from twin.analysis.calibration.solve import ParameterValues, SolverSettings, solve
from twin.analysis.estimate.points import hardware_with
from twin.cost.collectives import CollectiveNetwork
from twin.io.records import Record, read_records
from twin.models.attention.base import BF16_BYTES, FP8_BYTES
from twin.models.precision import BYTES_PER_PARAMETER
from twin.specs.calibration import Calibration

PARAMETERS = (
    "nvlink_efficiency",
    "all_to_all_efficiency",
    "nic_efficiency",
    "all_reduce_s",
    "all_to_all_s",
    "peer_doubling_s",
    "infiniband_s",
)
LIBRARIES = ("vLLM 0.24 all-reduce", "TRT-LLM NVLinkTwoSided", "DeepEP low-latency", "DeepEP v1 low-latency")
"""Serving engines use these libraries. NCCL's rows are left out, as they are timed outside a CUDA graph."""
DISPATCH_ELEMENT_BYTES = {"fp8": FP8_BYTES, "nvfp4": BYTES_PER_PARAMETER["nvfp4"]}
SETTINGS = SolverSettings(prior_weight=0.1)


def timings() -> list[Record]:
    """Return the rows of those libraries that have a time, apart from any that the data set flags."""
    return [
        row
        for row in read_records(data("measured/collectives.csv"), [("library", "op")])
        if row.text("library").startswith(LIBRARIES)
        and row.has("latency_us")
        and "SUSPECT" not in row.text("notes", "")
    ]


def log_errors(calibration: Calibration, measured: list[Record]) -> list[float]:
    return [log(_predicted_s(calibration, row) * 1e6 / row.number("latency_us")) for row in measured]


def fit() -> ParameterValues:
    measured = timings()
    defaults = Calibration()

    def errors(values: ParameterValues) -> list[float]:
        return log_errors(defaults.model_copy(update=values), measured)

    prior = {name: getattr(defaults, name) for name in PARAMETERS}
    return solve(errors, prior, SETTINGS).values


def _predicted_s(calibration: Calibration, row: Record) -> float:
    network = CollectiveNetwork(hardware_with(row.text("gpu").lower()), calibration)
    if row.text("op") == "all_reduce":
        return network.all_reduce(row.number("message_bytes"), row.count("ranks")).seconds
    size_bytes = row.count("tokens_per_rank") * row.count("hidden") * _element_bytes(row)
    return network.all_to_all(size_bytes, row.count("topk"), row.count("ranks")).seconds


def _element_bytes(row: Record) -> float:
    if row.text("op") == "combine":
        return BF16_BYTES
    return DISPATCH_ELEMENT_BYTES.get(row.text("dtype", "fp8"), BF16_BYTES)
