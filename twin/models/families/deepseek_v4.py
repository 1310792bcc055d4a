"""DeepSeek-V4 has compressed attention, with a compression ratio for each layer."""

from twin.errors import InputError
from twin.models.attention.base import Attention
from twin.models.attention.compressed import CompressedAttention
from twin.models.config import LayerStack, ModuleNames, read_deepseek_experts, read_indexer
from twin.models.config_keys import Config

MODEL_TYPES = ("deepseek_v4", "deepseek_ref")
INDEXED_RATIO = 4
"""The layers with this compression ratio have an indexer."""
NAMES = ModuleNames(
    attention="attn",
    mlp="ffn",
    moe="ffn",
    experts="ffn.experts",
    shared_experts="ffn.shared_experts",
    numbered_expert_matrices=True,
)


def read_layers(config: Config) -> LayerStack:
    # The residual streams (`hc_mult`) have too few weights to count, and hashing only replaces some routers.
    config.disregard("hc_mult", "num_hash_layers", "num_key_value_heads")
    config.required("compress_ratios")
    # The list ends with one more entry, for the draft layer.
    ratios = config.numbers("compress_ratios")[: len(config.layers)]
    if len(ratios) != len(config.layers):
        raise InputError("compress_ratios must have an entry for each of num_hidden_layers")
    attention = [_compressed_layer(config, ratio) for ratio in ratios]
    return LayerStack(attention=attention, experts=read_deepseek_experts(config), names=NAMES)


def _compressed_layer(config: Config, ratio: int) -> Attention:
    return CompressedAttention(
        layers=1,
        heads=config["num_attention_heads"],
        head_dim=config["head_dim"],
        rope_dim=config["qk_rope_head_dim"],
        q_rank=config["q_lora_rank"],
        o_rank=config["o_lora_rank"],
        o_groups=config["o_groups"],
        window=config["sliding_window"],
        ratio=ratio,
        indexer=read_indexer(config) if ratio == INDEXED_RATIO else None,
    )
