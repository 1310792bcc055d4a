"""The DualPath paper's closed forms."""

from twin.cost.attention import AttentionCost
from twin.models.model import Model
from twin.specs.hardware import Hardware, gbps


def bottleneck_free_range(prefill: Hardware, decode: Hardware | None = None) -> tuple[float, float] | None:
    """The ratios of prefill to decode nodes at which every storage NIC can run flat out, or None if none can.

    Below the range prefill's compute NICs saturate first; above it decode's compute NICs or DRAM do.
    """
    decode = decode or prefill
    prefill_read, decode_read = prefill.storage_bytes_per_s, decode.storage_bytes_per_s
    prefill_nics, decode_nics = (side.gpus * gbps(side.compute_nic_gbps) for side in (prefill, decode))
    if 2 * prefill_read > min(prefill_nics, prefill.dram_gb_per_s * 1e9):  # a read byte crosses both twice
        return None
    lowest = decode_read / (prefill_nics - prefill_read)
    highest = min(
        (decode_nics - 2 * decode_read) / prefill_read,
        (decode_nics - decode_read) / (2 * prefill_read),
        (decode.dram_gb_per_s * 1e9 - 3 * decode_read) / (2 * prefill_read),
    )
    return (lowest, highest) if lowest <= highest else None


def gb_per_pflop(
    model: Model, context_tokens: float, append_tokens: float, kv_bytes_per_token: float
) -> float:
    """KV loaded for each unit of prefill compute. The higher it is, the sooner storage is the limit."""
    flops = AttentionCost(model, "bf16", tp=1, flops_per_s=1, bytes_per_s=float("inf"))
    attention = flops.prefill_s(context_tokens, append_tokens)
    gemms = 2 * append_tokens * (model.active_parameters - model.embedding_parameters)
    return context_tokens * kv_bytes_per_token / (attention + gemms) * 1e6
