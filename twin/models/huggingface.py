"""Dimensions from a Hugging Face config.json. Only architectures listed here are read; none is guessed."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from twin.errors import InputError, explain
from twin.models.attention import Attention, Compressed, Grouped, Indexer, Latent, Linear
from twin.models.model import Experts, Model

Config = dict[str, Any]
Layers = tuple[list[Attention], Experts | None]


def from_config(outer: Any) -> Model:
    if not isinstance(outer, dict) or not isinstance(config := outer.get("text_config", outer), dict):
        raise InputError("a config.json holds one JSON object")
    architecture = str(config.get("model_type"))
    if architecture not in ARCHITECTURES:
        raise InputError(
            f"model_type {architecture!r:.60} is not understood; known: {', '.join(ARCHITECTURES)}. "
            "Give the model's dimensions in the scenario instead"
        )
    config = outer | config
    try:
        attention, experts = ARCHITECTURES[architecture](config)
        all_sparse = experts and experts.layers == config["num_hidden_layers"]
        return Model(
            hidden=config["hidden_size"],
            vocabulary=config["vocab_size"],
            max_positions=config["max_position_embeddings"],
            attention=attention,
            mlp_width=0 if all_sparse else config["intermediate_size"],
            experts=experts,
            tied_embeddings=config.get("tie_word_embeddings", False),
            precision=_precision(config),
        )
    except KeyError as error:
        raise InputError(f"a {architecture} config needs the key {error}") from None
    except ValidationError as error:
        raise InputError(explain(error)) from None
    except (TypeError, AttributeError, ZeroDivisionError) as error:
        quoted = [key for key, value in config.items() if isinstance(value, str) and value.isdecimal()]
        cause = f"remove the quotes from {', '.join(quoted):.200}" if quoted else error
        raise InputError(f"a dimension is not a positive whole number ({cause})") from None


def _precision(config: Config) -> str:
    method = (config.get("quantization_config") or {}).get("quant_method")
    if method == "mxfp4" or config.get("expert_dtype") == "fp4":
        return "mxfp4"
    return "fp8" if method == "fp8" else "bf16"


def _layer_types(config: Config, *known: str) -> Counter[str]:
    counts = Counter[str](config["layer_types"])
    if unknown := set(counts) - set(known):
        raise InputError(f"layer_types has {min(unknown)!r:.60}, which is not understood")
    if counts.total() != config["num_hidden_layers"]:
        raise InputError("layer_types must have one entry for each of num_hidden_layers")
    return counts


def _grouped(config: Config, layers: int, **more: Any) -> list[Attention]:
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head_dim = config.get("head_dim") or config["hidden_size"] // heads
    return (
        [Grouped(layers=layers, heads=heads, kv_heads=kv_heads, head_dim=head_dim, **more)] if layers else []
    )


def _windowed(config: Config, sliding: int) -> list[Attention]:
    full = _grouped(config, config["num_hidden_layers"] - sliding)
    return full + _grouped(config, sliding, window=config.get("sliding_window"))


def _experts(config: Config, layers: int, routed: str, width: str, shared_width: int = 0) -> Experts | None:
    if not layers:
        return None
    active = config["num_experts_per_tok"]
    return Experts(
        layers=layers, routed=config[routed], active=active, width=config[width], shared_width=shared_width
    )


def _indexer(config: Config) -> Indexer:
    return Indexer(
        heads=config["index_n_heads"], head_dim=config["index_head_dim"], top_k=config["index_topk"]
    )


def _deepseek_experts(config: Config) -> Experts | None:
    first, every = config.get("first_k_dense_replace", 0), config.get("moe_layer_freq", 1)
    layers = len(range(first + -first % every, config["num_hidden_layers"], every))
    shared_width = (config["n_shared_experts"] or 0) * config["moe_intermediate_size"]
    return _experts(config, layers, "n_routed_experts", "moe_intermediate_size", shared_width)


def _llama(config: Config) -> Layers:
    return _grouped(config, config["num_hidden_layers"]), None


def _qwen(config: Config) -> Layers:
    """`sliding_window` is often set and unused: it applies only when switched on, to the upper layers."""
    sliding = (
        config["num_hidden_layers"] - config["max_window_layers"] if config.get("use_sliding_window") else 0
    )
    return _windowed(config, max(sliding, 0)), None


def _qwen_moe(config: Config) -> Layers:
    layers, step = config["num_hidden_layers"], config.get("decoder_sparse_step", 1)
    dense = sum((layer + 1) % step == 0 for layer in set(config.get("mlp_only_layers") or ()))
    experts = _experts(config, layers // step - dense, "num_experts", "moe_intermediate_size")
    return _windowed(config, layers if config.get("use_sliding_window") else 0), experts


def _qwen_hybrid(config: Config) -> Layers:
    counts = _layer_types(config, "linear_attention", "full_attention")
    linear = Linear(
        layers=counts["linear_attention"],
        heads=config["linear_num_value_heads"],
        key_heads=config["linear_num_key_heads"],
        key_dim=config["linear_key_head_dim"],
        value_dim=config["linear_value_head_dim"],
        conv_kernel=config["linear_conv_kernel_dim"],
    )
    shared_width = config["shared_expert_intermediate_size"]
    experts = _experts(config, counts.total(), "num_experts", "moe_intermediate_size", shared_width)
    return [*_grouped(config, counts["full_attention"], gated=True), linear], experts


def _minimax(config: Config) -> Layers:
    layers, shared_width = config["num_hidden_layers"], config.get("shared_intermediate_size", 0)
    experts = _experts(config, layers, "num_local_experts", "intermediate_size", shared_width)
    return _grouped(config, layers), experts


def _gpt_oss(config: Config) -> Layers:
    counts = _layer_types(config, "sliding_attention", "full_attention")
    experts = _experts(config, counts.total(), "num_local_experts", "intermediate_size")
    return _windowed(config, counts["sliding_attention"]), experts


def _deepseek(config: Config, indexer: Indexer | None = None) -> Layers:
    latent = Latent(
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        q_rank=config["q_lora_rank"] or 0,
        kv_rank=config["kv_lora_rank"],
        nope_dim=config["qk_nope_head_dim"],
        rope_dim=config["qk_rope_head_dim"],
        v_dim=config["v_head_dim"],
        indexer=indexer,
    )
    return [latent], _deepseek_experts(config)


def _deepseek_sparse(config: Config) -> Layers:
    return _deepseek(config, _indexer(config))


def _deepseek_compressed(config: Config) -> Layers:
    """`compress_ratios` ends with an entry for the draft layer. Layers at ratio 4 have the indexer."""
    ratios = Counter(config["compress_ratios"][: config["num_hidden_layers"]])
    if ratios.total() != config["num_hidden_layers"]:
        raise InputError("compress_ratios must have an entry for each of num_hidden_layers")
    return [
        Compressed(
            layers=layers,
            heads=config["num_attention_heads"],
            head_dim=config["head_dim"],
            rope_dim=config["qk_rope_head_dim"],
            q_rank=config["q_lora_rank"],
            o_rank=config["o_lora_rank"],
            o_groups=config["o_groups"],
            window=config["sliding_window"],
            ratio=ratio,
            indexer=_indexer(config) if ratio == 4 else None,
        )
        for ratio, layers in ratios.items()
    ], _deepseek_experts(config)


ARCHITECTURES: dict[str, Callable[[Config], Layers]] = {
    "deepseek_v3": _deepseek,
    "deepseek_v32": _deepseek_sparse,
    "deepseek_v4": _deepseek_compressed,
    "glm_moe_dsa": _deepseek_sparse,
    "gpt_oss": _gpt_oss,
    "kimi_k2": _deepseek,
    "llama": _llama,
    "minimax_m2": _minimax,
    "qwen2": _qwen,
    "qwen3": _qwen,
    "qwen3_5_moe_text": _qwen_hybrid,
    "qwen3_moe": _qwen_moe,
}
