"""These rules find that prefill or decode is the limit, or the gateway's admission of requests."""

from twin.telemetry.diagnosis.evidence import (
    BACKED_UP_QUEUE_DEPTH,
    FULL_KV_USAGE,
    Diagnosis,
    Evidence,
    arrivals_in_a_pass,
    long_queue_depth,
    requests_wait,
)
from twin.telemetry.figures import Figures
from twin.units import seconds


def waiting_for_decode(figures: Figures) -> float:
    """Return how many requests wait for room on decode, at its engines and at the gateway."""
    return (figures.waiting.decode or 0) + figures.queued_for("decode_hbm")


def decode_hbm(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    kv_usage = figures.kv_usage.decode
    if kv_usage is None or kv_usage < FULL_KV_USAGE:
        return None
    waiting = waiting_for_decode(figures)
    preemptions_per_s = figures.traffic_of("decode").preemptions_per_s
    if waiting < 1 and not preemptions_per_s:
        return None
    facts = [f"{kv_usage:.0%} of decode's KV space is in use", f"{requests_wait(waiting)} for room"]
    if preemptions_per_s:
        facts.append(f"{preemptions_per_s:.3g} requests are preempted a second")
    return Diagnosis(
        cause="decode_hbm",
        summary="Decode's HBM is full.",
        evidence=facts,
        next_step="Add decode instances, or store KV in FP8.",
    )


SATURATED_GPU_BUSY = 0.8
"""As a rule of thumb, GPUs that are busy for less of the time than this are waiting for something else."""
READ_BOUND_LOADING_SHARE = 0.5
"""Prefill is taken to wait on reads once it has one request loading for every two that have their KV."""


def prefill_compute(evidence: Evidence) -> Diagnosis | None:
    figures = evidence.figures
    waiting = _waiting_for_a_pass(figures)
    backed_up_depth = BACKED_UP_QUEUE_DEPTH * (figures.engines_reporting.prefill or 1)
    if waiting < max(backed_up_depth, arrivals_in_a_pass(figures)):
        return None
    gpu_busy = figures.gpu_busy.prefill
    may_wait_for_reads = evidence.shape.has_store and figures.loading.prefill is None
    if gpu_busy is None and may_wait_for_reads:
        return None
    if gpu_busy is not None and gpu_busy < SATURATED_GPU_BUSY:
        return None
    facts = [f"{requests_wait(waiting)} for a prefill pass"]
    if gpu_busy is not None:
        facts.append(f"prefill's GPUs are {gpu_busy:.0%} busy")
    return Diagnosis(
        cause="prefill_compute",
        summary="Prefill compute is the limit.",
        evidence=facts,
        next_step="Add prefill instances, or move some over from decode.",
    )


def _waiting_for_a_pass(figures: Figures) -> float:
    """Return how many requests wait for prefill's compute. The gateway's count unless reads hold them up."""
    loading = figures.loading.prefill or 0
    ready = (figures.waiting.prefill or 0) - loading
    with_their_kv = ready + (figures.running.prefill or 0)
    if loading < READ_BOUND_LOADING_SHARE * with_their_kv:
        return ready + figures.queued_for("prefill")
    return ready


PREFILL_SHARE_OF_QUEUE = 1 / 3
"""A request that waits for prefill already has room on decode, and keeps others waiting for that room.
So prefill is blamed for the gateway's queue from this share of it, well short of a majority."""


def gateway_queue(evidence: Evidence) -> Diagnosis | None:
    """Name what a long queue at the gateway waits for, when nothing that the engines report explains it."""
    figures = evidence.figures
    long_queue = long_queue_depth(figures)
    if figures.queued is None or figures.queued < long_queue:
        return None
    has_store = evidence.shape.has_store
    has_unmeasured_reads = has_store and figures.storage_nic_use.prefill is None
    facts = [f"{requests_wait(figures.queued)} at the {figures.queue_holder}"]
    if figures.ttft_s:
        facts.append(f"the mean TTFT is {seconds(figures.ttft_s.mean)}")
    if figures.queue_holder == "router":
        summary = "Requests queue at the router, because it finds every worker of a pool busy."
        next_step = "Add instances to the busy pool. If none is busy, raise the router's queue threshold."
    elif figures.queued_for("colocated") > figures.queued / 2:
        summary = "Requests queue at the gateway, because every colocated engine has beta_s seconds of work."
        next_step = "Add colocated instances. If they are not busy, raise beta_s or run `twinpath calibrate`."
    elif figures.queued_for("prefill") >= min(long_queue, PREFILL_SHARE_OF_QUEUE * figures.queued):
        summary = "Requests queue at the gateway, because every prefill engine has beta_s seconds of work."
        next_step = "Add prefill instances. If they are not busy, raise beta_s or run `twinpath calibrate`."
    elif figures.queued_for("reads") > figures.queued_for("decode_hbm"):
        summary = (
            "Requests queue at the gateway, because read_ahead_s seconds of storage reads are unfinished."
        )
        next_step = "Check the store and the storage NICs. If they have room, raise read_ahead_s."
    elif has_unmeasured_reads and (figures.loading.prefill or 0) >= long_queue:
        return None  # decode's space is reserved for requests that wait for reads, whose limit is unknown
    else:
        summary = "Requests queue at the gateway, because it has reserved all of decode's KV space."
        suspects = "slow reads or a slow prefill" if has_store else "a slow prefill"
        next_step = (
            f"Add decode instances. If their HBM has room, look for {suspects}, "
            "and check the declared hardware and output_reserve_tokens."
        )
        if figures.kv_usage.decode is not None:
            facts.append(f"the engines hold {figures.kv_usage.decode:.0%} of decode's KV space")
    return Diagnosis(cause="gateway_queue", summary=summary, evidence=facts, next_step=next_step)
