"""Nemotron-H and Nemotron 3 have layers that each do one thing: Mamba-2, attention, an MLP, or experts."""

from typing import Literal

from twin.models.attention.base import Attention
from twin.models.attention.recurrent import Mamba
from twin.models.config import LayerStack, ModuleNames, grouped_query_layer, read_experts
from twin.models.config_keys import Config

MODEL_TYPES = ("nemotron_h",)
MAMBA = ("M", "mamba", "linear_attention")
ATTENTION = ("*", "attention", "full_attention")
MLP = ("-", "mlp")
MOE = ("E", "moe")
STATE_DTYPES: dict[str, Literal["fp32", "bf16"]] = {"float32": "fp32", "bfloat16": "bf16", "float16": "bf16"}
NAMES = ModuleNames(
    attention="mixer",
    linear_attention="mixer",
    mlp="mixer",
    moe="mixer",
    experts="mixer.experts",
    shared_experts="mixer.shared_experts",
    layer_prefixes=("backbone.layers", "language_model.backbone.layers"),
)


def read_layers(config: Config) -> LayerStack:
    key = config.spelling("layers_block_type", "hybrid_override_pattern", "layer_types")
    known = MAMBA + ATTENTION + MLP + MOE
    types = config.for_each_layer(key, known) if "num_hidden_layers" in config else config.choices(key, known)
    if not types:
        raise config.wrong(key, "a list of layers")
    # These follow from the heads, or only tune the kernels and the step size.
    config.disregard("expand", "mamba_expand", "chunk_size", "mamba_chunk_size", "moe_shared_expert_overlap")
    config.disregard(*(f"time_step_{each}" for each in ("floor", "limit", "max", "min", "rank")))
    # The shared expert's width is given whole.
    config.disregard("n_shared_experts", "intermediate_size")

    moe_layers = [layer for layer, layer_type in enumerate(types) if layer_type in MOE]
    shared_key = "moe_shared_expert_intermediate_size"
    config.disregard(shared_key)
    shared_width = config.whole_number(shared_key) if moe_layers else 0
    latent_width = config.optional("moe_latent_size")
    return LayerStack(
        attention=[_mixer(config, layer_type) for layer_type in types],
        experts=read_experts(config, moe_layers, shared_width=shared_width, latent_width=latent_width),
        mlp_widths=[config["intermediate_size"] if layer_type in MLP else 0 for layer_type in types],
        gated_mlp=False,
        names=NAMES,
    )


def _mixer(config: Config, layer_type: str) -> Attention | None:
    if layer_type in ATTENTION:
        head_dim = config[config.spelling("head_dim", "attention_head_dim")]
        return grouped_query_layer(config, head_dim=head_dim)
    if layer_type not in MAMBA:
        return None
    # vLLM keeps the state in FP32 unless the config says otherwise.
    state_dtype = config.text("mamba_ssm_cache_dtype", default="float32")
    if state_dtype not in STATE_DTYPES:
        raise config.wrong("mamba_ssm_cache_dtype", f"one of {', '.join(STATE_DTYPES)}")
    return Mamba(
        layers=1,
        heads=config["mamba_num_heads"],
        head_dim=config["mamba_head_dim"],
        state_dim=config[config.spelling("ssm_state_size", "mamba_state_dim")],
        groups=config[config.spelling("n_groups", "mamba_n_groups", "mamba_num_groups")],
        conv_kernel=config[config.spelling("conv_kernel", "mamba_d_conv")],
        state_dtype=STATE_DTYPES[state_dtype],
    )
