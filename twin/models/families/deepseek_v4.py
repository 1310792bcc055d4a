"""DeepSeek-V4 has compressed attention, with a compression ratio for each layer."""

from collections import Counter

from twin.errors import InputError
from twin.models.attention import Attention, CompressedAttention
from twin.models.config import Config, LayerStack, read_deepseek_experts, read_indexer

MODEL_TYPES = ("deepseek_v4",)
INDEXED_RATIO = 4
"""The layers with this compression ratio have an indexer."""


def read_layers(config: Config) -> LayerStack:
    layers = config["num_hidden_layers"]
    # The list ends with one more entry, for the draft layer.
    layers_by_ratio = Counter(config["compress_ratios"][:layers])
    if layers_by_ratio.total() != layers:
        raise InputError("compress_ratios must have an entry for each of num_hidden_layers")
    attention = [_compressed_layers(config, count, ratio) for ratio, count in layers_by_ratio.items()]
    return LayerStack(attention=attention, experts=read_deepseek_experts(config))


def _compressed_layers(config: Config, layers: int, ratio: int) -> Attention:
    return CompressedAttention(
        layers=layers,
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
