"""MiniMax-M2 has grouped-query attention and experts in every layer."""

from twin.models.config import MIXTRAL_NAMES, LayerStack, full_and_sliding_layers, read_experts
from twin.models.config_keys import Config

MODEL_TYPES = ("minimax_m2",)
FULL_ATTENTION = 1


def read_layers(config: Config) -> LayerStack:
    if "attn_type_list" in config:
        config.choices("attn_type_list", (FULL_ATTENTION,))
    # No layer has an MLP or a second kind of expert.
    config.disregard("mlp_intermediate_size", "shared_moe_mode")
    shared_width = config.whole_number("shared_intermediate_size", default=0)
    experts = read_experts(config, config.layers, "intermediate_size", shared_width)
    return LayerStack(attention=full_and_sliding_layers(config), experts=experts, names=MIXTRAL_NAMES)
