"""Qwen3.5 mixes linear attention with gated full attention, and has experts in every layer."""

from twin.models.attention import LinearAttention
from twin.models.config import Config, LayerStack, count_layer_types, grouped_query_layers, read_experts

MODEL_TYPES = ("qwen3_5_moe_text",)


def read_layers(config: Config) -> LayerStack:
    counts = count_layer_types(config, "linear_attention", "full_attention")
    linear = LinearAttention(
        layers=counts["linear_attention"],
        heads=config["linear_num_value_heads"],
        key_heads=config["linear_num_key_heads"],
        key_dim=config["linear_key_head_dim"],
        value_dim=config["linear_value_head_dim"],
        conv_kernel=config["linear_conv_kernel_dim"],
    )
    full = grouped_query_layers(config, counts["full_attention"], gated=True)
    shared_width = config["shared_expert_intermediate_size"]
    experts = read_experts(config, counts.total(), "num_experts", "moe_intermediate_size", shared_width)
    return LayerStack(attention=[*full, linear], experts=experts)
