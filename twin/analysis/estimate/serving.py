"""Latency and throughput at one operating point."""

from dataclasses import dataclass, field
from functools import cache

from twin.analysis.estimate.points import OperatingPoint
from twin.analysis.estimate.pool import WorkerPool
from twin.errors import InputError
from twin.simulator.results.trust import near_saturation, outside_fit, trust_of
from twin.specs.calibration import Calibration

NEAR_SATURATION = 0.85


@dataclass
class Estimate:
    """None where the kind of point has no such figure, or the point was refused."""

    id: str
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    prefill_tok_s_gpu: float | None = None
    decode_tok_s_gpu: float | None = None
    e2e_output_tok_s_gpu: float | None = None
    basis: str = "estimated"
    parameters: str = ""
    refused: str | None = None
    warnings: list[str] = field(default_factory=list)


def estimate(point: OperatingPoint, calibration: Calibration | None = None) -> Estimate:
    calibration = calibration or _calibration(point.calibration)
    try:
        result = _estimate(point, calibration)
    except InputError as error:
        result = Estimate(point.id, refused=str(error))
    result.parameters = trust_of(calibration).parameters
    result.warnings += [
        *point.assumptions,
        *outside_fit(calibration, [point.hardware.gpu], point.context_tokens),
    ]
    return result


@cache
def _calibration(name: str) -> Calibration:
    return Calibration(preset=name)


def _estimate(point: OperatingPoint, calibration: Calibration) -> Estimate:
    pool = WorkerPool(point, point.workers, calibration)
    if point.kind == "prefill":
        ttft_s = calibration.request_s + pool.prefill_s(1)
        rate = pool.prompts_per_s() * point.input_tokens / pool.gpus
        return Estimate(point.id, ttft_ms=1e3 * ttft_s, prefill_tok_s_gpu=rate)
    clients = point.concurrency or pool.capacity
    if point.kind == "decode":
        running = min(clients, pool.capacity)
        tpot_s = pool.decode_step_s(running) / point.mtp.tokens_per_step
        return Estimate(point.id, tpot_ms=1e3 * tpot_s, decode_tok_s_gpu=running / tpot_s / pool.gpus)

    if point.prefill_workers is None:
        ttft_s, tpot_s = _colocated(pool, clients)
        gpus, use = pool.gpus, {}
    else:
        prefill = WorkerPool(point, point.prefill_workers, calibration)
        ttft_s, tpot_s, prefill_use = _disaggregated(prefill, pool, clients)
        gpus, use = pool.gpus + prefill.gpus, {"prefill compute": prefill_use}
    answer_s = (point.output_tokens - 1) * tpot_s
    use["HBM"] = min(1, clients * answer_s / (ttft_s + answer_s) / pool.capacity)
    return Estimate(
        point.id,
        ttft_ms=1e3 * ttft_s,
        tpot_ms=1e3 * tpot_s,
        e2e_output_tok_s_gpu=clients * point.output_tokens / (ttft_s + answer_s) / gpus,
        warnings=[near_saturation(what, share) for what, share in use.items() if share > NEAR_SATURATION],
    )


def _colocated(pool: WorkerPool, clients: float) -> tuple[float, float]:
    """A prompt waits out the step under way. Clients beyond what HBM holds wait for a whole request."""
    running = min(clients, pool.capacity)
    step_s = pool.mixed_step_s(running)
    ttft_s = pool.cost.calibration.request_s + step_s + pool.prefill_s(1, running - 1)
    tpot_s = step_s / pool.point.mtp.tokens_per_step
    return ttft_s + (clients / running - 1) * (ttft_s + pool.point.output_tokens * tpot_s), tpot_s


def _disaggregated(prefill: WorkerPool, decode: WorkerPool, clients: float) -> tuple[float, float, float]:
    """Finds how many clients are decoding. By Little's law the rest are at prefill, an M/D/1 queue."""
    point, most_per_s, alone_s = decode.point, prefill.prompts_per_s(), prefill.prefill_s(1)
    handoff_s = point.input_tokens * decode.cost.kv_bytes_per_token / decode.cost.layout.tp
    handoff_s /= decode.cost.network.nic_bytes_per_s
    low, high = 0.0, min(clients, decode.capacity)
    for _ in range(24):
        running = (low + high) / 2
        answer_s = handoff_s + point.output_tokens * decode.decode_step_s(running) / point.mtp.tokens_per_step
        per_s = running / answer_s
        use = per_s / most_per_s
        queued_s = alone_s * use / (2 * (1 - use)) * (1 - 1 / clients) if use < 1 else float("inf")
        at_prefill = per_s * (decode.cost.calibration.request_s + alone_s + queued_s)
        low, high = (running, high) if running + at_prefill < clients else (low, running)
    return (clients - running) / per_s, answer_s / point.output_tokens, min(1, use)
