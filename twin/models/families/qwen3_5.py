"""Qwen3-Next and Qwen3.5 mix linear attention with gated full attention. Some have experts."""

from twin.models.attention.recurrent import LinearAttention
from twin.models.config import (
    LayerStack,
    ModuleNames,
    all_but_every_nth,
    grouped_query_layer,
    read_qwen_experts,
)
from twin.models.config_keys import Config

DENSE_MODEL_TYPES = ("qwen3_5", "qwen3_5_text")
MODEL_TYPES = (*DENSE_MODEL_TYPES, "qwen3_5_moe", "qwen3_5_moe_text", "qwen3_next")
DEFAULTS = {
    "head_dim": 256,
    "full_attention_interval": 4,
}
NAMES = ModuleNames(shared_experts="mlp.shared_expert")


def read_layers(config: Config) -> LayerStack:
    if config.text("mamba_ssm_dtype", default="float32") != "float32":
        raise config.wrong("mamba_ssm_dtype", "float32, the only type of state that is understood")
    config.disregard("output_gate_type")  # This is the gate's activation function.
    linear = LinearAttention(
        layers=1,
        heads=config["linear_num_value_heads"],
        key_heads=config["linear_num_key_heads"],
        key_dim=config["linear_key_head_dim"],
        value_dim=config["linear_value_head_dim"],
        conv_kernel=config["linear_conv_kernel_dim"],
    )
    full = grouped_query_layer(config, gated=config.flag("attn_output_gate", default=True))
    attention = [linear if is_linear else full for is_linear in _which_layers_are_linear(config)]
    if config.text("model_type").lower() in DENSE_MODEL_TYPES:
        return LayerStack(attention=attention)
    config.required("shared_expert_intermediate_size")
    return LayerStack(attention=attention, experts=read_qwen_experts(config), names=NAMES)


def _which_layers_are_linear(config: Config) -> list[bool]:
    if "layer_types" not in config:
        return all_but_every_nth(config, config["full_attention_interval"])
    config.disregard("full_attention_interval")
    types = config.for_each_layer("layer_types", ("linear_attention", "full_attention"))
    return [layer_type == "linear_attention" for layer_type in types]
