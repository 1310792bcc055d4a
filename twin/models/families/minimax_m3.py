"""MiniMax-M3 has grouped-query attention over the blocks of the context that an indexer chooses."""

from twin.errors import InputError
from twin.models.attention.base import Indexer
from twin.models.config import (
    MIXTRAL_NAMES,
    LayerStack,
    deepseek_moe_layers,
    grouped_query_layer,
    mlps_without_experts,
    read_experts,
)
from twin.models.config_keys import Config

MODEL_TYPES = ("minimax_m3", "minimax_m3_vl", "minimax_m3_vl_text")


def read_layers(config: Config) -> LayerStack:
    config.disregard("moe_intermediate_size", "n_shared_experts")  # These repeat the widths below.
    shared_width = config.whole_number("shared_intermediate_size")
    experts = read_experts(config, deepseek_moe_layers(config), "intermediate_size", shared_width)
    gated = config.flag("attention_output_gate")
    return LayerStack(
        attention=[grouped_query_layer(config, gated=gated, indexer=each) for each in _indexers(config)],
        experts=experts,
        mlp_widths=mlps_without_experts(config, experts, "dense_intermediate_size"),
        names=MIXTRAL_NAMES,
    )


def _indexers(config: Config) -> list[Indexer | None]:
    """Return each layer's indexer, or None for a layer with full attention."""
    sparse = config.section("sparse_attention_config")
    if not sparse.flag("use_sparse_attention", default=True):
        return [None] * len(config.layers)
    indexer = Indexer(
        heads=sparse["sparse_num_index_heads"],
        head_dim=sparse["sparse_index_dim"],
        top_k=sparse["sparse_topk_blocks"] * sparse["sparse_block_size"],
    )
    is_sparse = sparse.choices("sparse_attention_freq", (0, 1))
    if len(is_sparse) != len(config.layers):
        raise InputError("sparse_attention_freq must have one entry for each of num_hidden_layers")
    return [indexer if each else None for each in is_sparse]
