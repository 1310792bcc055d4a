"""Two closed forms from the DualPath paper, which say when storage is the limit and what can relieve it."""

from math import inf

from twin.cost.attention import AttentionCost
from twin.models.attention.base import FLOPS_PER_MAC
from twin.models.model import Model
from twin.specs.hardware import Hardware, gbps

GB_PER_PFLOP = 1e6
"""One byte for each FLOP is this many GB for each PFLOP."""


def bottleneck_free_range(prefill: Hardware, decode: Hardware | None = None) -> tuple[float, float] | None:
    """Return the lowest and highest ratio of prefill to decode nodes at which every storage NIC can be full.

    Below the range, prefill's compute NICs saturate first. Above it, decode's compute NICs or DRAM do.
    The result is None if there is no such ratio. Each factor counts the times that a byte crosses the link.
    """
    decode = decode or prefill
    prefill_reads = prefill.storage_bytes_per_s
    decode_reads = decode.storage_bytes_per_s
    prefill_nics = _compute_nic_bytes_per_s(prefill)
    decode_nics = _compute_nic_bytes_per_s(decode)
    prefill_dram = prefill.dram_gb_per_s * 1e9
    decode_dram = decode.dram_gb_per_s * 1e9

    # A byte that a prefill node reads crosses that node's compute NICs twice, and its DRAM twice.
    if 2 * prefill_reads > min(prefill_nics, prefill_dram):
        return None
    lowest = decode_reads / (prefill_nics - prefill_reads)
    decode_nic_read_bound = (decode_nics - 2 * decode_reads) / prefill_reads
    decode_nic_write_bound = (decode_nics - decode_reads) / (2 * prefill_reads)
    decode_dram_bound = (decode_dram - 3 * decode_reads) / (2 * prefill_reads)
    highest = min(decode_nic_read_bound, decode_nic_write_bound, decode_dram_bound)
    return (lowest, highest) if lowest <= highest else None


def _compute_nic_bytes_per_s(node: Hardware) -> float:
    return node.gpus * gbps(node.compute_nic_gbps)


def gb_per_pflop(
    model: Model, context_tokens: float, append_tokens: float, kv_bytes_per_token: float
) -> float:
    """Return the GB of cached KV that a turn loads for each PFLOP that its prefill computes.

    The higher the figure, the sooner storage is the limit.
    """
    # At one FLOP a second and with reads that take no time, seconds count FLOPs.
    flop_counter = AttentionCost(model, "bf16", tp=1, flops_per_s=1, bytes_per_s=inf)
    attention_flops = flop_counter.prefill_s(context_tokens, append_tokens)
    gemm_flops = FLOPS_PER_MAC * append_tokens * (model.active_parameters - model.embedding_parameters)
    return context_tokens * kv_bytes_per_token / (attention_flops + gemm_flops) * GB_PER_PFLOP
