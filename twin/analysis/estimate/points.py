"""Operating points: one row of a table each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast, get_args

from twin import catalog
from twin.io.records import Record, normal, read_records
from twin.models.attention import KvDtype
from twin.models.model import Model
from twin.models.precision import Precision
from twin.specs.cluster import Layout, Mtp
from twin.specs.hardware import Hardware

KEYS = ("id", "model", "gpu")
KINDS = ("agg_closed_loop", "agg_max_throughput", "disagg_closed_loop", "prefill", "decode")


@dataclass(frozen=True)
class Workers:
    count: int
    layout: Layout
    stages: int = 1


@dataclass(frozen=True)
class OperatingPoint:
    id: str
    kind: str
    model: Model
    hardware: Hardware
    calibration: str
    precision: Precision
    kv_dtype: KvDtype
    mtp: Mtp
    workers: Workers
    """They decode, and also prefill unless there are `prefill_workers`."""
    prefill_workers: Workers | None
    input_tokens: float
    output_tokens: float
    context_tokens: float
    concurrency: int | None
    """None is as many as fit."""
    batch_tokens: int
    assumptions: tuple[str, ...]


def read_points(path: Path) -> Iterator[OperatingPoint]:
    return map(to_point, read_records(path, [KEYS]))


def to_point(row: Record) -> OperatingPoint:
    assumed: list[str] = []

    def positive(key: str, default: int, mention: bool = False) -> int:
        if mention and not row.has(key):
            assumed.append(f"{key} is empty; {default} is assumed.")
        if not (value := row.count(key, default)):
            raise row.error(key, "but must be at least 1")
        return value

    kind = _choice(row, "kind", KINDS, "disagg_closed_loop" if row.has("p_workers") else KINDS[0])
    for key in ("isl", "osl", "concurrency") if kind.endswith("closed_loop") else ():
        row.value(key)
    model = _model(_choice(row, "model", tuple(catalog.entries("models"))))
    hardware = hardware_with(_choice(row, "gpu", tuple(catalog.entries("gpus"))))
    precision = _choice(row, "precision", (*get_args(Precision), "fp4"), model.precision)
    if precision == "fp4":
        precision = "mxfp4" if model.precision == "mxfp4" else "nvfp4"
    kv_dtype = _choice(row, "kv_dtype", get_args(KvDtype), "bf16" if precision == "bf16" else "fp8")
    if not row.has("kv_dtype"):
        assumed.append(f"kv_dtype is empty; {kv_dtype} is assumed.")

    disaggregated = kind == "disagg_closed_loop"
    tp, stages = positive("attn_tp", 1), positive("pp", 1)
    if disaggregated:
        layout = _layout(model, tp, positive("attn_dp", 1), row.count("moe_ep", 0))
        count = positive("d_workers", 1, mention=True)
    else:
        gpus = positive("num_gpus", tp * stages * positive("attn_dp", 1 if row.has("attn_tp") else 8), True)
        layout = _layout(model, tp, positive("attn_dp", max(1, gpus // tp // stages)), row.count("moe_ep", 0))
        count = max(1, gpus // layout.gpus // stages)
    prefill_layout = _layout(
        model, positive("p_attn_tp", 1), positive("p_attn_dp", 1), row.count("p_moe_ep", 0)
    )
    prefill_workers = Workers(positive("p_workers", 1, disaggregated), prefill_layout, positive("p_pp", 1))

    if (ratio := row.number("len_range_ratio", 1)) > 1:
        raise row.error("len_range_ratio", "but must be from 0 to 1")
    input_tokens = positive("isl", 4096, mention=not row.has("kv_len")) * (1 + ratio) / 2
    output_tokens = positive("osl", 1) * (1 + ratio) / 2
    concurrency = row.count("batch_per_gpu", 0) * count * layout.gpus
    framework = row.text("framework", "generic").split()[0].lower()
    return OperatingPoint(
        id=row.text("id"),
        kind=kind,
        model=model,
        hardware=hardware,
        calibration=framework if framework in catalog.entries("calibrations") else "generic",
        precision=cast(Precision, precision),
        kv_dtype=cast(KvDtype, kv_dtype),
        mtp=_mtp(row),
        workers=Workers(count, layout, stages),
        prefill_workers=prefill_workers if disaggregated else None,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        context_tokens=row.count("kv_len", 0) or input_tokens + output_tokens / 2,
        concurrency=positive("concurrency", 1) if row.has("concurrency") else concurrency or None,
        batch_tokens=positive("prefill_tokens_per_gpu_batch", 16384),
        assumptions=tuple(assumed),
    )


def _choice(row: Record, key: str, choices: tuple[str, ...], default: str | None = None) -> str:
    given = normal(row.text(key, default))
    for choice in choices:
        if normal(choice) == given:
            return choice
    raise row.error(key, f"but must be one of {', '.join(choices)}")


def _layout(model: Model, tp: int, dp: int, ep: int) -> Layout:
    return Layout(tp, dp, min(ep, tp * dp) or (tp * dp if dp > 1 else 1)) if model.experts else Layout(tp)


def _mtp(row: Record) -> Mtp:
    text = row.text("mtp", "off").lower()
    if text in ("off", "false", "no", "none"):
        return Mtp()
    if text in ("on", "true", "yes", "simulated"):
        return Mtp(draft_tokens=1)
    if drafts := re.match(r"\d\b", text):
        return Mtp(draft_tokens=int(drafts[0]))
    raise row.error("mtp", "but must be off, on, or a number of draft steps up to 9")


@cache
def _model(name: str) -> Model:
    return Model.model_validate(name)


@cache
def hardware_with(gpu: str) -> Hardware:
    return Hardware.model_validate(
        next(name for name, node in catalog.entries("nodes").items() if node["gpu"] == gpu)
    )
