"""Gemma 4 mixes sliding-window attention with full attention that has wider heads.

The MoE model has experts beside each layer's MLP. The small models have an embedding for each layer, and
their last layers read the cache of earlier ones.
"""

from twin.models.attention.base import Attention
from twin.models.config import (
    LayerStack,
    ModuleNames,
    all_but_every_nth,
    grouped_query_layer,
    read_experts,
    which_layers_slide,
)
from twin.models.config_keys import Config
from twin.models.model import LayerEmbeddings

UNIFIED_MODEL_TYPES = ("gemma4_unified", "gemma4_unified_text")
"""These never have an embedding for each layer."""
MODEL_TYPES = ("gemma4", "gemma4_text", *UNIFIED_MODEL_TYPES)
DEFAULTS = {
    "num_key_value_heads": 4,
    "head_dim": 256,
    "global_head_dim": 512,
    "hidden_size_per_layer_input": 256,
    "vocab_size_per_layer_input": 262_144,
    "tie_word_embeddings": True,
}
FULL_ATTENTION_PERIOD = 6
NAMES = ModuleNames(moe="moe", experts="moe.experts", shared_experts="mlp")


def read_layers(config: Config) -> LayerStack:
    if config.get("use_bidirectional_attention") not in (None, False, "vision"):
        raise config.wrong("use_bidirectional_attention", "for a model that generates text")
    sliding = which_layers_slide(config, all_but_every_nth(config, FULL_ATTENTION_PERIOD))
    sliding[-1] = False  # transformers gives the last layer full attention, whatever the config says.
    first_borrower = len(config.layers) - config.whole_number("num_kv_shared_layers", default=0)
    attention = [
        _attention(config, layer, sliding[layer], layer >= first_borrower) for layer in config.layers
    ]

    width = config["intermediate_size"]
    borrower_width = 2 * width if config.flag("use_double_wide_mlp") else width
    mlp_widths = [borrower_width if layer >= first_borrower else width for layer in config.layers]
    experts = None
    if config.flag("enable_moe_block"):
        # Every token passes through the MLP too, so that is a shared expert.
        width_key = config.spelling("moe_intermediate_size", "expert_intermediate_size")
        experts = read_experts(config, config.layers, width_key, shared_width=width)
        mlp_widths = [each - width for each in mlp_widths]
    return LayerStack(attention, experts, mlp_widths, layer_embeddings=_layer_embeddings(config), names=NAMES)


def _attention(config: Config, layer: int, slides: bool, borrows_kv: bool) -> Attention:
    window = config["sliding_window"] if slides else None
    value_from_key = config.flag("attention_k_eq_v") and not slides
    heads = _own_heads(config, layer, slides)
    return grouped_query_layer(config, window, value_from_key=value_from_key, borrows_kv=borrows_kv, **heads)


def _own_heads(config: Config, layer: int, slides: bool) -> dict[str, int]:
    """Return the size and the number of a layer's KV heads, where they are not the config's usual ones."""
    head_dim = config.optional("global_head_dim")
    kv_heads = config.optional("num_global_key_value_heads")
    if "per_layer_config" in config:
        # transformers saves the two keys above in this form.
        by_layer = {name.lstrip("0") or "0": own for name, own in config.sections("per_layer_config").items()}
        own = by_layer.get(str(layer), Config({}))
        head_dim = own.optional("head_dim")
        kv_heads = own.optional("num_key_value_heads")
    elif slides:
        return {}
    elif not config.flag("attention_k_eq_v"):
        kv_heads = None
    fields = {"head_dim": head_dim, "kv_heads": kv_heads}
    return {field: value for field, value in fields.items() if value}


def _layer_embeddings(config: Config) -> LayerEmbeddings | None:
    config.disregard("vocab_size_per_layer_input")
    width = config.optional("hidden_size_per_layer_input")
    if not width or config.text("model_type").lower() in UNIFIED_MODEL_TYPES:
        return None
    return LayerEmbeddings(vocabulary=config["vocab_size_per_layer_input"], width=width)
