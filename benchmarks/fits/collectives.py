"""CollectiveNetwork parameters, from timed all-reduces, dispatches and combines."""

from math import log

from benchmarks.common import data
from twin.analysis.calibration.solve import Values, solve
from twin.analysis.estimate.points import hardware_with
from twin.cost.collectives import CollectiveNetwork
from twin.io.records import Record, read_records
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
"""Those that serving engines use. NCCL's rows are timed outside a CUDA graph."""


def rows() -> list[Record]:
    records = read_records(data("measured/collectives.csv"), [("library", "op")])
    used = (row for row in records if row.text("library").startswith(LIBRARIES) and row.has("latency_us"))
    return [row for row in used if "SUSPECT" not in row.text("notes", "")]


def log_errors(calibration: Calibration, measured: list[Record]) -> list[float]:
    return [log(_predicted_s(calibration, row) * 1e6 / row.number("latency_us")) for row in measured]


def fit() -> Values:
    measured, defaults = rows(), Calibration()
    prior = {name: getattr(defaults, name) for name in PARAMETERS}
    return solve(
        lambda values: log_errors(defaults.model_copy(update=values), measured), prior, pull=0.1
    ).values


def _predicted_s(calibration: Calibration, row: Record) -> float:
    network = CollectiveNetwork(hardware_with(row.text("gpu").lower()), calibration)
    if row.text("op") == "all_reduce":
        return network.all_reduce(row.number("message_bytes"), row.count("ranks")).seconds
    element_bytes = (
        2 if row.text("op") == "combine" else {"fp8": 1, "nvfp4": 0.5625}.get(row.text("dtype", "fp8"), 2)
    )
    size = row.count("tokens_per_rank") * row.count("hidden") * element_bytes
    return network.all_to_all(size, row.count("topk"), row.count("ranks")).seconds
