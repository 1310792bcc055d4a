"""gpt-oss mixes sliding-window attention with full attention, and has experts in every layer."""

from twin.models.config import Config, LayerStack, count_layer_types, full_and_sliding_layers, read_experts

MODEL_TYPES = ("gpt_oss",)


def read_layers(config: Config) -> LayerStack:
    counts = count_layer_types(config, "sliding_attention", "full_attention")
    experts = read_experts(config, counts.total(), "num_local_experts", "intermediate_size")
    return LayerStack(attention=full_and_sliding_layers(config, counts["sliding_attention"]), experts=experts)
