"""Read operating points from a table, one from each row."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from pathlib import Path
from typing import Literal, TypeVar, get_args

from twin import catalog
from twin.analysis.estimate.columns import ENGINE_LIMITS, OPTIONAL_COLUMNS
from twin.analysis.estimate.columns import REQUIRED_COLUMNS as REQUIRED_COLUMNS
from twin.analysis.estimate.frameworks import GENERIC, calibration_for, unknown_framework_note
from twin.analysis.estimate.row_completer import RowCompleter
from twin.io.misnamed import misnamed_notes
from twin.io.records import Record, normalise_key, read_records
from twin.models.attention.base import KvDtype
from twin.models.model import Model
from twin.models.precision import Precision
from twin.specs.cluster import Layout, Mtp
from twin.specs.hardware import Hardware
from twin.specs.workload import REQUESTS_PER_CLIENT

PointKind = Literal["agg_closed_loop", "agg_max_throughput", "disagg_closed_loop", "prefill", "decode"]
CLOSED_LOOP_KINDS: tuple[PointKind, ...] = ("agg_closed_loop", "disagg_closed_loop")
CLOSED_LOOP_COLUMNS = ("isl", "osl", "concurrency")
"""A closed loop has no defaults for these columns, though `request_rate` may stand in for the last."""

DEFAULT_GPUS = 8
DEFAULT_INPUT_TOKENS = 4096
DEFAULT_BATCH_TOKENS = 16384
SERVER_BATCH_TOKENS = 8192
"""The servers of vLLM, SGLang and TensorRT-LLM all have this token budget by default on an H100 or H200."""
BLACKWELL_RECV_INTERVALS = {1: 10, 16: 30}
"""InferenceMAX sets SGLang's `--scheduler-recv-interval` so on Blackwell, from that many clients."""

_NOTED_LIMIT = re.compile(rf"\b({'|'.join(ENGINE_LIMITS)})\s*=\s*([^;\s]+)", re.IGNORECASE)

Option = TypeVar("Option", bound=str)


@dataclass(frozen=True)
class WorkerGroup:
    """A number of identical instances, each a pipeline of `stages` stages that have this layout."""

    count: int
    layout: Layout
    stages: int = 1
    max_batch_size: float = inf
    """One engine is set to run at most this many requests at once."""


@dataclass(frozen=True)
class Arrivals:
    """Requests arrive at this rate, whether or not the earlier ones have been answered."""

    per_s: float
    variation: float = 1
    """This is the gaps' coefficient of variation: 1 for a Poisson stream, and 0 for even spacing."""


@dataclass(frozen=True)
class OperatingPoint:
    id: str
    kind: PointKind
    model: Model
    hardware: Hardware
    calibration: str
    precision: Precision
    kv_dtype: KvDtype
    mtp: Mtp
    workers: WorkerGroup
    """The workers that decode. They also prefill, unless there are `prefill_workers`."""
    prefill_workers: WorkerGroup | None
    input_tokens: float
    output_tokens: float
    length_spread: float
    """Lengths are uniform over a range that is this share of their mean."""
    context_tokens: float
    """The mean context of a request while it decodes."""
    concurrency: int | None
    """The number of clients. None stands for as many as HBM holds."""
    requests: int | None
    """The number of requests in a closed loop's whole run. None stands for a run without end."""
    batch_tokens: int
    """The most prompt tokens in one engine's pass."""
    assumptions: tuple[str, ...]
    arrivals: Arrivals | None = None
    """The point is an open loop, in which `concurrency` only limits the requests in flight."""
    has_unknown_framework: bool = False
    """The row names a framework that has no calibration, so `calibration` is the generic one."""
    recv_interval: int = 1
    """A colocated engine that is decoding looks for new requests once in this many steps."""

    @property
    def polling_steps(self) -> float:
        """A prompt waits this many steps longer on average than if the engine looked at every step."""
        return (self.recv_interval - 1) / 2

    @property
    def gpus(self) -> int:
        groups = filter(None, [self.workers, self.prefill_workers])
        return sum(group.count * group.stages * group.layout.gpus for group in groups)


def read_points(path: Path, given: Mapping[str, str] = {}) -> Iterator[OperatingPoint]:
    """Yield a table's points. `given` has cells that hold for every row, in place of the row's own."""
    completer = RowCompleter(given)
    for row in read_records(path, [completer.required_columns]):
        yield to_point(completer.complete(row, path.parent))


def to_point(row: Record) -> OperatingPoint:
    """Read a row, opening no file. Its `model` and `gpu` are catalog names, or a `Model` and a `Hardware`."""
    return _PointReader(_with_noted_limits(row)).read()


def _with_noted_limits(row: Record) -> Record:
    """Return the row with a cell for each limit that its notes give as NAME=VALUE, unless it has one."""
    noted = _NOTED_LIMIT.findall(row.text("notes", ""))
    cells = {normalise_key(name): value for name, value in noted if not row.has(name)}
    return replace(row, values=row.values | cells)


class _PointReader:
    """The reader of one row. It notes each default that could change the result by much."""

    def __init__(self, row: Record) -> None:
        self._row = row
        self._assumptions = misnamed_notes(row, OPTIONAL_COLUMNS, REQUIRED_COLUMNS)

    def read(self) -> OperatingPoint:
        row = self._row
        arrivals = self._arrivals()
        kind = self._kind(arrivals)
        model = self._model()
        hardware = self._hardware()
        calibration = self._calibration()
        precision = self._precision(model)
        kv_dtype = self._kv_dtype(precision)

        disaggregated = kind == "disagg_closed_loop"
        workers = self._decode_workers(model) if disaggregated else self._colocated_workers(model)
        # A row's prefill columns are checked even if its kind does not use them.
        prefill_workers = self._prefill_workers(model, note_default=disaggregated)

        mean_share = self._mean_length_share()
        input_tokens = mean_share * self._positive("isl", DEFAULT_INPUT_TOKENS, note=not row.has("kv_len"))
        output_tokens = mean_share * self._positive("osl", 1)
        concurrency = self._concurrency(workers)
        is_closed_loop = kind in CLOSED_LOOP_KINDS and not arrivals
        return OperatingPoint(
            id=row.text("id"),
            kind=kind,
            model=model,
            hardware=hardware,
            calibration=calibration or GENERIC,
            precision=precision,
            kv_dtype=kv_dtype,
            mtp=self._mtp(),
            workers=workers,
            prefill_workers=prefill_workers if disaggregated else None,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            length_spread=2 * (1 - mean_share) / mean_share,
            context_tokens=row.count("kv_len", 0) or input_tokens + output_tokens / 2,
            concurrency=concurrency,
            requests=self._requests(concurrency) if concurrency and is_closed_loop else None,
            batch_tokens=self._batch_tokens((prefill_workers if disaggregated else workers).layout, kind),
            recv_interval=self._recv_interval(kind, calibration, hardware, concurrency),
            assumptions=tuple(self._assumptions),
            arrivals=arrivals,
            has_unknown_framework=calibration is None,
        )

    def _model(self) -> Model:
        model = self._row.value("model")
        if isinstance(model, Model):
            return model
        return catalog_model(self._choice("model", catalog.entries("models")))

    def _hardware(self) -> Hardware:
        hardware = self._row.value("gpu")
        if isinstance(hardware, Hardware):
            return hardware
        return hardware_with(self._choice("gpu", catalog.entries("gpus")))

    def _arrivals(self) -> Arrivals | None:
        """Return None if the rate is empty, or is infinite, as load generators write it for a closed loop."""
        rate = self._row.measurement("request_rate")
        if rate == 0:
            raise self._row.error("request_rate", "but must be above 0, or empty")
        return Arrivals(rate, self._row.number("arrival_cv", 1)) if rate else None

    def _kind(self, arrivals: Arrivals | None) -> PointKind:
        default = "disagg_closed_loop" if self._row.has("p_workers") else "agg_closed_loop"
        kind: PointKind = self._choice("kind", get_args(PointKind), default)
        if kind in CLOSED_LOOP_KINDS:
            for column in CLOSED_LOOP_COLUMNS:
                if not (arrivals and column == "concurrency"):
                    self._row.value(column)  # refuses an empty cell
        elif arrivals:
            raise self._row.error("request_rate", f"but a row of the kind {kind} has none; empty the cell")
        return kind

    def _precision(self, model: Model) -> Precision:
        choices = (*get_args(Precision), "fp4", "fp16")
        precision: Precision | Literal["fp4", "fp16"] = self._choice("precision", choices, model.precision)
        if precision == "fp16":
            return "bf16"
        if precision != "fp4":
            return precision
        return "mxfp4" if model.precision == "mxfp4" else "nvfp4"

    def _kv_dtype(self, precision: Precision) -> KvDtype:
        default = "bf16" if precision in ("bf16", "int8", "int4") else "fp8"
        self._note_if_empty("kv_dtype", default)
        kv_dtype: KvDtype = self._choice("kv_dtype", get_args(KvDtype), default)
        return kv_dtype

    def _decode_workers(self, model: Model) -> WorkerGroup:
        tp = self._positive("attn_tp", 1)
        dp = self._positive("attn_dp", 1)
        layout = _layout(model, tp, dp, self._row.count("moe_ep", 0))
        count = self._positive("d_workers", 1, note=True)
        return WorkerGroup(count, layout, self._positive("pp", 1), self._max_batch_size("d", layout))

    def _prefill_workers(self, model: Model, note_default: bool) -> WorkerGroup:
        tp = self._positive("p_attn_tp", 1)
        dp = self._positive("p_attn_dp", 1)
        layout = _layout(model, tp, dp, self._row.count("p_moe_ep", 0))
        count = self._positive("p_workers", 1, note_default)
        return WorkerGroup(count, layout, self._positive("p_pp", 1), self._max_batch_size("p", layout))

    def _colocated_workers(self, model: Model) -> WorkerGroup:
        """Divide the row's GPUs into workers. Of `num_gpus` and `attn_dp`, either one implies the other."""
        tp = self._positive("attn_tp", 1)
        stages = self._positive("pp", 1)
        default_dp = 1 if self._row.has("attn_tp") else DEFAULT_GPUS
        gpus = self._positive("num_gpus", tp * stages * self._positive("attn_dp", default_dp), note=True)
        dp = self._positive("attn_dp", max(1, gpus // tp // stages))
        layout = _layout(model, tp, dp, self._row.count("moe_ep", 0))
        count = max(1, gpus // layout.gpus // stages)
        if (used := count * layout.gpus * stages) != gpus:
            self._assumptions.append(f"num_gpus is {gpus}, but whole workers of this layout have {used}.")
        return WorkerGroup(count, layout, stages, self._max_batch_size("d", layout))

    def _max_batch_size(self, side: Literal["p", "d"], layout: Layout) -> float:
        """Return one engine's limit. TensorRT-LLM's is for an engine, and SGLang's for a whole worker."""
        if self._row.has(f"{side}_max_batch_size"):
            return self._positive(f"{side}_max_batch_size", 1)
        if self._row.has(f"{side}_max_running_requests"):
            return max(1, self._positive(f"{side}_max_running_requests", 1) // layout.dp)
        return inf

    def _batch_tokens(self, layout: Layout, kind: PointKind) -> int:
        """Return one engine's token budget. SGLang divides its budget among a worker's engines."""
        if self._row.has("p_max_num_tokens"):
            return self._positive("p_max_num_tokens", 1)
        if self._row.has("p_chunked_prefill_size"):
            return max(1, self._positive("p_chunked_prefill_size", 1) // layout.dp)
        default = SERVER_BATCH_TOKENS if kind in CLOSED_LOOP_KINDS else DEFAULT_BATCH_TOKENS
        return self._positive("prefill_tokens_per_gpu_batch", default)

    def _requests(self, concurrency: int) -> int:
        if not self._row.has("requests"):
            self._assumptions.append(f"requests is empty; {REQUESTS_PER_CLIENT} for each client are assumed.")
        requests = self._positive("requests", REQUESTS_PER_CLIENT * concurrency)
        if requests < concurrency:
            raise self._row.error("requests", f"but must be at least the concurrency, {concurrency}")
        return requests

    def _recv_interval(
        self, kind: PointKind, calibration: str | None, hardware: Hardware, concurrency: int | None
    ) -> int:
        is_blackwell = "nvfp4" in hardware.gpu.tflops
        if not (calibration == "sglang" and is_blackwell and kind == "agg_closed_loop" and concurrency):
            return self._positive("recv_interval", 1)
        usual = max(steps for clients, steps in BLACKWELL_RECV_INTERVALS.items() if concurrency >= clients)
        if not self._row.has("recv_interval"):
            self._assumptions.append(
                f"recv_interval is empty; {usual} is assumed, as in published recipes for Blackwell. "
                "SGLang's own default is 1."
            )
        return self._positive("recv_interval", usual)

    def _mean_length_share(self) -> float:
        """Return the mean length as a share of `isl` or `osl`. Lengths are uniform from a ratio of it up."""
        shortest_share = self._row.number("len_range_ratio", 1)
        if shortest_share > 1:
            raise self._row.error("len_range_ratio", "but must be from 0 to 1")
        return (1 + shortest_share) / 2

    def _concurrency(self, workers: WorkerGroup) -> int | None:
        batch_per_gpu = self._row.count("batch_per_gpu", 0)
        if self._row.has("concurrency"):
            return self._positive("concurrency", 1)
        return batch_per_gpu * workers.count * workers.layout.gpus or None

    def _calibration(self) -> str | None:
        """Return the calibration of the row's framework, or None if the framework has none."""
        if not self._row.has("framework"):
            self._assumptions.append(
                f"framework is empty; the {GENERIC} calibration is assumed. Name the engine with --framework."
            )
        framework = self._row.text("framework", GENERIC)
        calibration = calibration_for(framework)
        if calibration is None:
            self._assumptions.append(unknown_framework_note(framework))
        return calibration

    def _mtp(self) -> Mtp:
        """Return the draft steps, with the acceptance rate that gives `accept_length` tokens a step."""
        mtp = self._drafts()
        if not self._row.has("accept_length"):
            return mtp
        length = self._row.number("accept_length")
        if not 1 <= length <= mtp.draft_tokens + 1:
            raise self._row.error("accept_length", "but must be from 1 to one more than mtp's draft steps")
        # The import is lazy, because SciPy takes longer to load than most estimates take to run.
        from scipy.optimize import brentq

        def excess(acceptance: float) -> float:
            return Mtp(draft_tokens=mtp.draft_tokens, acceptance=acceptance).tokens_per_step - length

        return Mtp(draft_tokens=mtp.draft_tokens, acceptance=brentq(excess, 0, 1))

    def _drafts(self) -> Mtp:
        text = self._row.text("mtp", "off").lower()
        if text in ("off", "false", "no", "none"):
            return Mtp()
        if text in ("on", "true", "yes", "simulated"):
            return Mtp(draft_tokens=1)
        drafts = re.match(r"\d\b", text)
        if drafts:
            return Mtp(draft_tokens=int(drafts.group()))
        raise self._row.error("mtp", "but must be off, on, or a number of draft steps up to 9")

    def _choice(self, column: str, options: Iterable[Option], default: str | None = None) -> Option:
        """Return the option that the cell names, whatever its case and punctuation."""
        by_key = {normalise_key(option): option for option in options}
        given = normalise_key(self._row.text(column, default))
        if given not in by_key:
            raise self._row.error(column, f"but must be one of {', '.join(by_key.values())}")
        return by_key[given]

    def _positive(self, column: str, default: int, note: bool = False) -> int:
        if note:
            self._note_if_empty(column, default)
        value = self._row.count(column, default)
        if value < 1:
            raise self._row.error(column, "but must be at least 1")
        return value

    def _note_if_empty(self, column: str, default: object) -> None:
        if not self._row.has(column):
            self._assumptions.append(f"{column} is empty; {default} is assumed.")


def _layout(model: Model, tp: int, dp: int, ep: int) -> Layout:
    """Return a worker's layout. If `ep` is 0, only a data-parallel worker uses expert parallelism."""
    if model.experts is None:
        return Layout(tp)
    gpus = tp * dp
    if ep:
        return Layout(tp, dp, min(ep, gpus))
    return Layout(tp, dp, gpus if dp > 1 else 1)


@cache
def catalog_model(name: str) -> Model:
    return Model.model_validate(name)


@cache
def hardware_with(gpu: str) -> Hardware:
    """Return the catalog's first node that has this GPU."""
    nodes = (name for name, node in catalog.entries("nodes").items() if node["gpu"] == gpu)
    return Hardware.model_validate(next(nodes))
