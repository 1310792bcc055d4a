"""Applies a checkpoint's quantisers to its modules, and adds up how each part of the model is stored."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from twin.errors import InputError
from twin.models.attention.base import KvDtype
from twin.models.config_keys import Config
from twin.models.model import Model
from twin.models.precision import FOUR_BIT, Quantisation, StoredWeights
from twin.models.quantisation import awq, compressed_tensors, floats, gptq, modelopt
from twin.models.quantisation.modules import Module, Part
from twin.models.quantisation.patterns import is_routed_expert
from twin.models.quantisation.recipe import MXFP4, Recipe, Rule, Scheme
from twin.models.quantisation.sources import Source, find_sources
from twin.models.unknown_keys import is_about_structure, warnings_about

METHODS: dict[str, Callable[[Config], Recipe]] = {
    "awq": awq.read,
    "awq_marlin": awq.read,
    "compressed-tensors": compressed_tensors.read,
    "compressed_tensors": compressed_tensors.read,
    "fbgemm_fp8": floats.read_fbgemm,
    "fp8": floats.read_fp8,
    "gptq": gptq.read,
    "gptq_marlin": gptq.read,
    "modelopt": modelopt.read,
    "mxfp4": floats.read_mxfp4,
    "mxfp8": floats.read_mxfp8,
}
UNQUANTISED_DTYPES = ("auto", "bfloat16", "bf16", "float16", "fp16", "half", "float32", "fp32")
"""Engines serve all of these in 16 bits."""
ONLY_EXPERTS_ASSUMED = (
    "The quantisation's config does not list the layers that it leaves out, so only the routed experts are "
    "taken to be quantised, as in most four-bit MoE checkpoints."
)


class Storage(NamedTuple):
    quantisation: Quantisation | None
    kv_dtype: KvDtype | None
    warnings: list[str]


def read_storage(
    config: Config, companions: Mapping[str, Any], model: Model, modules: Iterable[Module]
) -> Storage:
    """Return how the model's checkpoint stores its weights, and the KV cache that it was calibrated for."""
    sources = find_sources(config, companions)
    _check_dtype(config, sources)
    recipes = [_recipe(source) for source in sources]
    if _has_fp4_experts(config):
        # The experts were in MXFP4 from the start, so only ModelOpt can have converted them.
        converters = sum(source.method == "modelopt" for source in sources)
        recipes.insert(converters, Recipe([Rule(is_routed_expert, MXFP4)]))
    if not recipes:
        return Storage(quantisation=None, kv_dtype=None, warnings=[])

    modules = list(modules)
    warnings = _unmatched_warnings(recipes, modules)
    if model.experts and any(_is_four_bit_with_no_list(recipe) for recipe in recipes):
        recipes = [
            _only_experts(recipe) if _is_four_bit_with_no_list(recipe) else recipe for recipe in recipes
        ]
        warnings.append(ONLY_EXPERTS_ASSUMED)
    quantisation = _add_up(model, modules, recipes)
    if quantisation is None and any(rule.scheme for recipe in recipes for rule in recipe.rules):
        warnings.append(
            "The quantisation's config selects none of the model's matrices, so all count as BF16."
        )

    kv_formats = {_kv_format(source.config) for source in sources} - {None}
    for kv_format in sorted(map(str, kv_formats - {"fp8"})):
        warnings.append(
            f"The checkpoint was calibrated for a KV cache in {kv_format:.40}, which Twinpath does not "
            "model. The figures are for the kv_dtype that was asked for."
        )
    warnings += warnings_about([key for source in sources for key in _unknown_keys(source.config)])
    return Storage(quantisation, "fp8" if "fp8" in kv_formats else None, warnings)


def _recipe(source: Source) -> Recipe:
    if source.method not in METHODS:
        raise InputError(
            f"the quantisation method {source.method!r:.60} is not understood; the known ones are "
            f"{', '.join(METHODS)}. Use the unquantised model's config, and set the scenario's precision"
        )
    return METHODS[source.method](source.config)


def _check_dtype(config: Config, sources: list[Source]) -> None:
    key = config.spelling("dtype", "torch_dtype")
    dtype = config.text(key, default="auto").lower().removeprefix("torch.")
    if not sources and dtype not in UNQUANTISED_DTYPES:
        raise config.wrong(key, "understood in a config that has no quantization_config")


def _has_fp4_experts(config: Config) -> bool:
    """Read DeepSeek-V4's own key, which stands outside its quantization_config."""
    expert_dtype = config.text("expert_dtype", default="fp8").lower()
    if expert_dtype not in ("fp4", "fp8"):
        raise config.wrong("expert_dtype", "fp4 or fp8")
    return expert_dtype == "fp4"


def _is_four_bit_with_no_list(recipe: Recipe) -> bool:
    is_four_bit = any(rule.scheme and rule.scheme.precision in FOUR_BIT for rule in recipe.rules)
    return is_four_bit and not recipe.names_its_layers


def _only_experts(recipe: Recipe) -> Recipe:
    return Recipe([Rule(lambda module: not is_routed_expert(module), None), *recipe.rules])


def _unmatched_warnings(recipes: list[Recipe], modules: list[Module]) -> list[str]:
    unmatched = [
        rule.must_match
        for recipe in recipes
        for rule in recipe.rules
        if rule.must_match and not any(rule.selects(module) for module in modules)
    ]
    if not unmatched:
        return []
    return [f"No matrix of the language model matches {', '.join(unmatched):.500}, so that changes no size."]


def _add_up(model: Model, modules: list[Module], recipes: list[Recipe]) -> Quantisation | None:
    """Return the quantised shares of each part, or None if no module is quantised."""
    converted: dict[Part, list[tuple[Module, Scheme]]] = defaultdict(list)
    for module in modules:
        scheme = next(filter(None, (recipe.scheme_of(module) for recipe in recipes)), None)
        if scheme:
            converted[module.part].append((module, scheme))
    if not converted:
        return None
    return Quantisation(
        dense=_shares(converted[Part.DENSE], model.dense_parameters),
        experts=_shares(converted[Part.EXPERTS], model.expert_parameters),
        head=_shares(converted[Part.HEAD], model.head_parameters),
    )


def _shares(converted: list[tuple[Module, Scheme]], part_parameters: int) -> list[StoredWeights]:
    parameters = Counter[Scheme]()
    sizes: dict[Scheme, float] = defaultdict(float)
    for module, scheme in converted:
        parameters[scheme] += module.matrix.parameters
        sizes[scheme] += module.matrix.parameters * scheme.bytes_per_parameter(module.matrix)
    return [
        StoredWeights(
            precision=scheme.precision,
            bytes_per_parameter=sizes[scheme] / count,
            activations=scheme.activations,
            block_scaled=scheme.block_scaled,
            share=count / part_parameters,
        )
        for scheme, count in parameters.most_common()
    ]


def _kv_format(config: Config) -> str | None:
    """Return the name of the format that the KV cache was calibrated for, however the quantiser writes it."""
    key = config.spelling("kv_cache_scheme", "kv_cache_quant_algo")
    if not config.get(key):
        return None
    if isinstance(config.get(key), str):
        name = config.text(key).lower()
        # AutoFP8 says how the scales are found, and its cache is always FP8.
        return {"static": "fp8", "dynamic": "fp8", "none": None}.get(name, name)
    scheme = config.section(key)
    number_type = "fp" if scheme.text("type", default="int").lower() == "float" else "int"
    return f"{number_type}{scheme['num_bits']}"


def _unknown_keys(config: Config) -> list[str]:
    """Return the unread keys that may change a size. Most of a quantiser's keys are about calibration."""
    config.disregard("quant_method")
    return [config.name(key) for key, value in config.unread().items() if value and is_about_structure(key)]
