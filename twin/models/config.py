"""The layers that several model families describe with the same keys of a Hugging Face config.json."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from twin.errors import InputError
from twin.models.attention.base import Attention, Indexer
from twin.models.attention.grouped_query import GroupedQueryAttention
from twin.models.attention.latent import LatentAttention
from twin.models.config_keys import Config
from twin.models.model import Experts, LayerEmbeddings


class ModuleNames(NamedTuple):
    """The names that a family's checkpoints give to a layer's modules. Quantisers list modules by these."""

    attention: str = "self_attn"
    linear_attention: str = "linear_attn"
    mlp: str = "mlp"
    moe: str = "mlp"
    experts: str = "mlp.experts"
    shared_experts: str = "mlp.shared_experts"
    numbered_expert_matrices: bool = False
    """A routed expert's matrices are w1, w3 and w2, in place of gate_proj, up_proj and down_proj."""
    layer_prefixes: tuple[str, ...] = ()
    """The family has these paths to its layers, besides the usual ones such as `model.layers`."""


MIXTRAL_NAMES = ModuleNames(
    moe="block_sparse_moe",
    experts="block_sparse_moe.experts",
    shared_experts="block_sparse_moe.shared_experts",
    numbered_expert_matrices=True,
)


class ExpertLayers(NamedTuple):
    indices: frozenset[int]
    experts: Experts


class LayerStack(NamedTuple):
    """The part of a model that depends on its family."""

    attention: Sequence[Attention | None]
    """Each layer's attention in order, as a group of one layer, or None for a layer that has none."""
    experts: ExpertLayers | None = None
    mlp_widths: Sequence[int] | None = None
    """Each layer's MLP width, or 0 for none. By default a layer with no experts has `intermediate_size`."""
    gated_mlp: bool = True
    layer_embeddings: LayerEmbeddings | None = None
    names: ModuleNames = ModuleNames()
    warnings: tuple[str, ...] = ()


def grouped_query_layer(config: Config, window: int | None = None, **changes: Any) -> GroupedQueryAttention:
    """Return one layer as the usual keys describe it, with `changes` to its fields."""
    heads = config["num_attention_heads"]
    if window and window >= config["max_position_embeddings"]:
        # No sequence outgrows such a window, so its cache grows with every token.
        window = None
        changes.pop("chunked", None)
    fields = {
        "heads": heads,
        "kv_heads": config.whole_number("num_key_value_heads", least=1, default=heads),
        "head_dim": config.optional("head_dim") or config["hidden_size"] // heads,
    }
    layer = GroupedQueryAttention(layers=1, window=window, **(fields | changes))
    if layer.heads % layer.kv_heads:
        raise InputError(
            f"num_key_value_heads is {layer.kv_heads}, which does not divide the {layer.heads} heads"
        )
    return layer


def which_layers_slide(config: Config, by_default: Iterable[bool]) -> list[bool]:
    """Say for each layer whether it has a sliding window: as `layer_types` does, or else by the default."""
    if "layer_types" not in config:
        return list(by_default)
    types = config.for_each_layer("layer_types", ("sliding_attention", "full_attention"))
    return [layer_type == "sliding_attention" for layer_type in types]


def windowed_layers(config: Config, by_default: Iterable[bool]) -> list[Attention]:
    """Return every layer as grouped-query attention, with a window where `which_layers_slide` says so."""
    return [
        grouped_query_layer(config, config["sliding_window"] if slides else None)
        for slides in which_layers_slide(config, by_default)
    ]


def full_and_sliding_layers(config: Config, sliding_layers: int = 0) -> list[Attention]:
    """Return every layer as grouped-query attention. By default the last `sliding_layers` have a window."""
    first_sliding = len(config.layers) - sliding_layers
    return windowed_layers(config, (layer >= first_sliding for layer in config.layers))


def uniform_window_layers(config: Config) -> list[Attention]:
    """Return every layer as grouped-query attention, with the `sliding_window` if the config has one."""
    has_window = config.optional("sliding_window") is not None
    return windowed_layers(config, [has_window] * len(config.layers))


def all_but_every_nth(config: Config, period: int) -> list[bool]:
    """Return True for each layer, except for the last of every `period` layers."""
    return [(layer + 1) % period != 0 for layer in config.layers]


def latent_layer(config: Config, **changes: Any) -> LatentAttention:
    """Return one layer of latent attention in DeepSeek's keys, with `changes` to its fields."""
    config.disregard("num_key_value_heads", "head_dim", "qk_head_dim")
    # A null rank means that the queries are not compressed.
    q_rank = 0 if config.is_null("q_lora_rank") else config.whole_number("q_lora_rank")
    return LatentAttention(
        layers=1,
        heads=config["num_attention_heads"],
        q_rank=q_rank,
        kv_rank=config["kv_lora_rank"],
        nope_dim=config["qk_nope_head_dim"],
        rope_dim=config["qk_rope_head_dim"],
        v_dim=config["v_head_dim"],
        **changes,
    )


def read_indexer(config: Config) -> Indexer:
    return Indexer(
        heads=config["index_n_heads"], head_dim=config["index_head_dim"], top_k=config["index_topk"]
    )


def read_experts(
    config: Config,
    layers: Iterable[int],
    width_key: str = "moe_intermediate_size",
    shared_width: int = 0,
    latent_width: int | None = None,
) -> ExpertLayers | None:
    """Return the experts of the layers with these indices, or None if there are no such layers."""
    indices = frozenset(layers)
    routed_key = config.spelling("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
    active_key = config.spelling("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_top_k")
    if not indices:
        config.disregard(width_key)
        return None
    experts = Experts(
        layers=len(indices),
        routed=config[routed_key],
        active=config[active_key],
        width=config[width_key],
        shared_width=shared_width,
        latent_width=latent_width,
    )
    return ExpertLayers(indices, experts)


def deepseek_moe_layers(config: Config) -> list[int]:
    """Return the layers with experts: as listed, or else every nth after the first few dense ones."""
    if "mlp_layer_types" in config:
        config.disregard("first_k_dense_replace", "moe_layer_freq")
        types = config.for_each_layer("mlp_layer_types", ("dense", "sparse"))
        return [layer for layer in config.layers if types[layer] == "sparse"]
    if isinstance(config.get("moe_layer_freq"), list):
        config.disregard("first_k_dense_replace")
        has_experts = config.for_each_layer("moe_layer_freq", (0, 1))
        return [layer for layer in config.layers if has_experts[layer]]
    if config.is_null("first_k_dense_replace"):
        raise config.wrong("first_k_dense_replace", "a whole number")
    dense_layers = config.whole_number("first_k_dense_replace", default=0)
    period = config.whole_number("moe_layer_freq", least=1, default=1)
    return [layer for layer in config.layers if layer >= dense_layers and layer % period == 0]


def read_deepseek_experts(config: Config, latent_width: int | None = None) -> ExpertLayers | None:
    """Return the experts in DeepSeek's keys, in which a shared expert is as wide as a routed one."""
    shared_key = config.spelling("n_shared_experts", "num_shared_experts")
    shared_experts = 0 if config.is_null(shared_key) else config.whole_number(shared_key)
    shared_width = shared_experts * config["moe_intermediate_size"]
    layers = deepseek_moe_layers(config)
    return read_experts(config, layers, shared_width=shared_width, latent_width=latent_width)


def read_qwen_experts(config: Config) -> ExpertLayers | None:
    """Return the experts in Qwen's keys: in every nth layer that is not listed as dense."""
    period = config.whole_number("decoder_sparse_step", least=1, default=1)
    dense = config.numbers("mlp_only_layers")
    layers = [layer for layer in config.layers if (layer + 1) % period == 0 and layer not in dense]
    shared_width = config.whole_number("shared_expert_intermediate_size", default=0)
    return read_experts(config, layers, shared_width=shared_width)


def mlps_without_experts(config: Config, experts: ExpertLayers | None, width_key: str) -> list[int]:
    """Return each layer's MLP width, which is 0 in the layers that have experts."""
    config.disregard(width_key)
    moe_layers = experts.indices if experts else frozenset()
    return [0 if layer in moe_layers else config[width_key] for layer in config.layers]
