"""Llama-Nemotron is a pruned Llama. Some layers have no attention, and the MLPs differ in width."""

from math import ceil, inf

from twin.errors import InputError
from twin.models.attention.base import Attention
from twin.models.config import LayerStack, grouped_query_layer
from twin.models.config_keys import Config

MODEL_TYPES = ("nemotron-nas",)
WIDTH_MULTIPLE = 256
"""An MLP's width is rounded up to a multiple of this."""
UNSUPPORTED_KEYS = ("replace_with_linear", "sparsify", "window_length", "num_sink_tokens")


def read_layers(config: Config) -> LayerStack:
    entries = config.entries("block_configs", dict, "JSON objects")
    if len(entries) != len(config.layers):
        raise InputError("block_configs must have one entry for each of num_hidden_layers")
    blocks = [Config(entry, f"block_configs.{layer}.") for layer, entry in enumerate(entries)]
    return LayerStack(
        attention=[_attention(config, block.section("attention")) for block in blocks],
        mlp_widths=[_mlp_width(config, block.section("ffn")) for block in blocks],
    )


def _attention(config: Config, block: Config) -> Attention | None:
    if not _is_kept(block):
        return None
    return grouped_query_layer(config, kv_heads=config["num_attention_heads"] // block["n_heads_in_group"])


def _mlp_width(config: Config, block: Config) -> int:
    if not _is_kept(block):
        return 0
    multiplier = block.required("ffn_mult")
    if not isinstance(multiplier, int | float) or not 0 < multiplier < inf:
        raise block.wrong("ffn_mult", "a positive number")
    # The multiplier is that of an MLP with two matrices, and a gated one spreads its weights over three.
    width = int(2 * multiplier * config["hidden_size"] / 3)
    return WIDTH_MULTIPLE * ceil(width / WIDTH_MULTIPLE)


def _is_kept(block: Config) -> bool:
    for key in UNSUPPORTED_KEYS:
        if block.get(key):
            raise InputError(f"{block.name(key)} is set, which is not understood")
    return not block.flag("no_op")
