"""NVIDIA's ModelOpt names one algorithm for the whole model, or one for each module."""

from collections import defaultdict

from twin.models.attention.base import FP32_BYTES
from twin.models.config_keys import Config
from twin.models.quantisation import compressed_tensors
from twin.models.quantisation.patterns import in_layers, named
from twin.models.quantisation.recipe import (
    FP8_PER_ROW,
    FP8_PER_TENSOR,
    MXFP4,
    MXFP8,
    NVFP4,
    Recipe,
    Rule,
    Scheme,
    integers,
    read_group_size,
)

MIXED_PRECISION = "MIXED_PRECISION"
FP8_IN_BLOCKS = Scheme("fp8", "fp8", FP32_BYTES, 128 * 128, block_scaled=True)
INT4_AWQ = integers("int4", group_size=128, zero_points=False)
ALGORITHMS = {
    "FP8": FP8_PER_TENSOR,
    "FP8_PER_CHANNEL_PER_TOKEN": FP8_PER_ROW,
    "FP8_PB_WO": FP8_IN_BLOCKS,  # Despite its name, vLLM quantises the activations too.
    "FP8_BLOCK_SCALES": FP8_IN_BLOCKS,
    "MXFP8": MXFP8,
    "MXFP4": MXFP4,
    "W4A8_MXFP4_FP8": MXFP4._replace(activations="fp8"),
    "NVFP4": NVFP4,
    "NVFP4_AWQ": NVFP4,
    "W4A8_NVFP4_FP8": NVFP4._replace(activations="fp8"),
    "W4A16_NVFP4": NVFP4.weight_only(),
    "W4A16_AWQ": INT4_AWQ,
    "W4A8_AWQ": INT4_AWQ._replace(activations="fp8"),
    "W8A16": Scheme("int8", "bf16", FP32_BYTES),
    "W8A8_SQ_PER_CHANNEL": Scheme("int8", "int8", FP32_BYTES),
}


def read(config: Config) -> Recipe:
    if "quant_algo" not in config and "config_groups" in config:
        return compressed_tensors.read(config)
    if config.is_null("quant_algo"):
        return Recipe([])  # Only the KV cache is quantised.
    # These repeat the algorithms.
    config.disregard("config_groups", "moe_quant_algo", "group_size", "pre_quant_scale")
    left_out = Rule(named(config.texts("ignore", "exclude_modules")), None)
    if config.text("quant_algo").upper() != MIXED_PRECISION:
        names_its_layers = "ignore" in config or "exclude_modules" in config
        return Recipe([left_out, Rule(in_layers, _scheme(config))], names_its_layers)

    modules_by_scheme = defaultdict(list)
    for name, module in config.sections("quantized_layers").items():
        modules_by_scheme[_scheme(module)].append(name)
    rules = [
        Rule(named(names), scheme, must_match=f"{config.name('quantized_layers')} in {scheme.precision}")
        for scheme, names in modules_by_scheme.items()
    ]
    return Recipe([left_out, *rules])


def _scheme(config: Config) -> Scheme:
    scheme = ALGORITHMS.get(config.text("quant_algo").upper())
    if scheme is None:
        raise config.wrong("quant_algo", f"understood; the known ones are {', '.join(ALGORITHMS)}")
    if scheme.precision not in ("int4", "nvfp4"):
        return scheme
    group_size = read_group_size(config, "group_size", scheme.group_size)
    if scheme.precision == "int4" and config.flag("has_zero_point"):
        return integers("int4", group_size, zero_points=True)._replace(activations=scheme.activations)
    return scheme._replace(group_size=group_size)
