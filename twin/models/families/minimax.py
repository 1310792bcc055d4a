"""MiniMax-M2 has grouped-query attention and experts in every layer."""

from twin.models.config import Config, LayerStack, grouped_query_layers, read_experts

MODEL_TYPES = ("minimax_m2",)


def read_layers(config: Config) -> LayerStack:
    layers = config["num_hidden_layers"]
    shared_width = config.get("shared_intermediate_size", 0)
    experts = read_experts(config, layers, "num_local_experts", "intermediate_size", shared_width)
    return LayerStack(attention=grouped_query_layers(config, layers), experts=experts)
