"""Kimi Linear and Kimi-K3 mix linear attention with latent attention, and have experts."""

from twin.models.attention.recurrent import LinearAttention
from twin.models.config import MIXTRAL_NAMES, LayerStack, latent_layer, read_deepseek_experts
from twin.models.config_keys import Config

MODEL_TYPES = ("kimi_linear",)
NAMES = MIXTRAL_NAMES._replace(linear_attention="self_attn")


def read_layers(config: Config) -> LayerStack:
    # The first only leaves RoPE out, and the second adds too few weights to count.
    config.disregard("mla_use_nope", "attn_res_block_size")
    delta = config.section("linear_attn_config")
    head_dim = delta["head_dim"]
    linear = LinearAttention(
        layers=1,
        heads=delta["num_heads"],
        key_heads=delta["num_heads"],
        key_dim=head_dim,
        value_dim=head_dim,
        conv_kernel=delta["short_conv_kernel_size"],
        decay_rank=head_dim,
        gate_rank=None if delta.flag("use_full_rank_gate") else head_dim,
    )
    latent = latent_layer(config, gated=config.flag("mla_use_output_gate"))
    delta.required("kda_layers")
    linear_layers = delta.numbers("kda_layers")  # These are counted from 1.
    return LayerStack(
        attention=[linear if layer + 1 in linear_layers else latent for layer in config.layers],
        experts=read_deepseek_experts(config, latent_width=config.optional("routed_expert_hidden_size")),
        names=NAMES,
    )
