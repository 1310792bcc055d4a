"""compressed-tensors, which LLM Compressor writes, has groups of modules with a scheme for each group."""

from twin.errors import InputError
from twin.models.attention.base import BF16_BYTES
from twin.models.config_keys import Config
from twin.models.precision import Precision
from twin.models.quantisation.patterns import in_layers, named
from twin.models.quantisation.recipe import (
    FP8_PER_TENSOR,
    MXFP4,
    MXFP8,
    NVFP4,
    Recipe,
    Rule,
    Scheme,
    fp8_in_blocks,
    integers,
    read_group_size,
    read_integer_precision,
)

EVERY_MATRIX = "Linear"
"""A target is a module's name, or the name of its class."""
NOT_YET_COMPRESSED = "dense"


def read(config: Config) -> Recipe:
    if "sparsity_config" in config:
        sparsity = config.section("sparsity_config")
        if sparsity.text("format", default=NOT_YET_COMPRESSED) != NOT_YET_COMPRESSED:
            raise sparsity.wrong("format", "understood; sparse checkpoints are not modelled")
    config.disregard("quantization_status", "quant_algo")
    # A checkpoint may quantise only its KV cache.
    has_groups = "config_groups" in config or "kv_cache_scheme" not in config
    groups = config.sections("config_groups") if has_groups else {}

    by_name = []
    by_class = []
    for group in groups.values():
        if "weights" not in group:
            continue
        scheme = _scheme(group)
        targets = group.texts("targets") or [EVERY_MATRIX]
        if EVERY_MATRIX in targets:
            by_class.append(Rule(in_layers, scheme))
        names = [target for target in targets if target != EVERY_MATRIX]
        if names:
            by_name.append(Rule(named(names), scheme, must_match=group.name("targets")))
    names_its_layers = "ignore" in config or any("targets" in group for group in groups.values())
    return Recipe([Rule(named(config.texts("ignore")), None), *by_name, *by_class], names_its_layers)


def _scheme(group: Config) -> Scheme:
    scheme = _weights(group.section("weights"))
    if "input_activations" not in group:
        return scheme.weight_only()
    return scheme._replace(activations=_activations(group.section("input_activations"), scheme))


def _weights(weights: Config) -> Scheme:
    group_size = read_group_size(weights, "group_size", default=None)
    if _is_integer(weights):
        precision = read_integer_precision(weights, "num_bits")
        return integers(precision, group_size, zero_points=not weights.flag("symmetric", default=True))
    if weights["num_bits"] == 4:
        # The two four-bit formats are told apart by the size of their groups.
        for scheme in (NVFP4, MXFP4):
            if group_size == scheme.group_size:
                return scheme
        raise weights.wrong("group_size", "16, as in NVFP4, or 32, as in MXFP4")
    if weights["num_bits"] != 8:
        raise weights.wrong("num_bits", "4 or 8, the widths that are understood")
    if "block_structure" in weights:
        return fp8_in_blocks(weights, "block_structure")
    if group_size == MXFP8.group_size:
        return MXFP8
    if group_size or weights.get("strategy") == "channel":
        return Scheme("fp8", "fp8", BF16_BYTES, group_size)
    return FP8_PER_TENSOR


def _activations(activations: Config, weights: Scheme) -> Precision:
    """Return the format in which the weights are multiplied."""
    bits = activations["num_bits"]
    if bits == 16:
        return "bf16"
    if bits == 8 and _is_integer(activations):
        return "int8"
    if bits == 8:
        return "mxfp8" if weights.precision in ("mxfp8", "mxfp4") else "fp8"
    if bits == 4 and not _is_integer(activations) and weights.precision in ("nvfp4", "mxfp4"):
        return weights.precision
    raise InputError(
        f"{activations.name('num_bits')} is {bits}, which is not understood with {weights.precision} weights"
    )


def _is_integer(values: Config) -> bool:
    number_type = values.text("type", default="int").lower()
    if number_type not in ("int", "float"):
        raise values.wrong("type", "int or float")
    return number_type == "int"
