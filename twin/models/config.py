"""The keys of a Hugging Face config.json that several model families read in the same way."""

from collections import Counter
from typing import Any, NamedTuple

from twin.errors import InputError
from twin.models.attention import Attention, GroupedQueryAttention, Indexer
from twin.models.model import Experts

Config = dict[str, Any]


class LayerStack(NamedTuple):
    """The part of a model that depends on its family: its groups of attention layers, and its experts."""

    attention: list[Attention]
    experts: Experts | None = None


def count_layer_types(config: Config, *known: str) -> Counter[str]:
    """Count the layers of each type in `layer_types`, and refuse a type that the family does not know."""
    counts = Counter[str](config["layer_types"])
    unknown = set(counts) - set(known)
    if unknown:
        raise InputError(f"layer_types has {min(unknown)!r:.60}, which is not understood")
    if counts.total() != config["num_hidden_layers"]:
        raise InputError("layer_types must have one entry for each of num_hidden_layers")
    return counts


def grouped_query_layers(
    config: Config, layers: int, window: int | None = None, gated: bool = False
) -> list[Attention]:
    """Return one group of so many layers, or no group if there are none."""
    if not layers:
        return []
    heads = config["num_attention_heads"]
    group = GroupedQueryAttention(
        layers=layers,
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_dim=config.get("head_dim") or config["hidden_size"] // heads,
        window=window,
        gated=gated,
    )
    return [group]


def full_and_sliding_layers(config: Config, sliding_layers: int) -> list[Attention]:
    """Return all the layers as grouped-query attention, with a sliding window in `sliding_layers` of them."""
    full = grouped_query_layers(config, config["num_hidden_layers"] - sliding_layers)
    sliding = grouped_query_layers(config, sliding_layers, window=config.get("sliding_window"))
    return full + sliding


def read_experts(
    config: Config, layers: int, routed_key: str, width_key: str, shared_width: int = 0
) -> Experts | None:
    """Return the experts of so many layers. Families differ in their keys for the count and the width."""
    if not layers:
        return None
    return Experts(
        layers=layers,
        active=config["num_experts_per_tok"],
        routed=config[routed_key],
        width=config[width_key],
        shared_width=shared_width,
    )


def read_deepseek_experts(config: Config) -> Experts | None:
    """Return the experts in DeepSeek's keys. The first layers are dense, and then every nth has experts."""
    dense_layers = config.get("first_k_dense_replace", 0)
    period = config.get("moe_layer_freq", 1)
    first_moe_layer = dense_layers + (-dense_layers) % period  # the next multiple of the period
    layers = len(range(first_moe_layer, config["num_hidden_layers"], period))
    shared_width = (config["n_shared_experts"] or 0) * config["moe_intermediate_size"]
    return read_experts(config, layers, "n_routed_experts", "moe_intermediate_size", shared_width)


def read_indexer(config: Config) -> Indexer:
    return Indexer(
        heads=config["index_n_heads"], head_dim=config["index_head_dim"], top_k=config["index_topk"]
    )
