"""Read a model's dimensions from a Hugging Face config.json. A family that is not known is never guessed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any

from pydantic import ValidationError

from twin.errors import InputError, explain
from twin.models.attention.base import Attention
from twin.models.config import LayerStack, mlps_without_experts
from twin.models.config_keys import Config
from twin.models.families import ModelFamily, readers
from twin.models.model import Model
from twin.models.positions import read_positions
from twin.models.quantisation.checkpoint import read_storage
from twin.models.quantisation.modules import list_modules
from twin.models.unknown_keys import unknown_key_warnings

LANGUAGE_MODEL_KEYS = ("thinker_config", "text_config", "llm_config", "language_config")
"""A multimodal config describes its language model under one of these keys, or under one inside another."""
MAIN_DIMENSIONS = (
    "hidden_size",
    "intermediate_size",
    "max_position_embeddings",
    "num_attention_heads",
    "num_hidden_layers",
    "vocab_size",
)
"""transformers leaves these out only of a nested config. A plain config that lacks one has been damaged."""


def from_config(document: Any, companions: Mapping[str, Any] | None = None) -> Model:
    """Read a config.json. `companions` has the contents of the quantisers' files beside it, by file name."""
    if not isinstance(document, dict):
        raise InputError("a config.json must hold one JSON object")
    own, inherited = _language_model_values(document)
    family = _family(Config(inherited | own))
    defaults = getattr(family, "DEFAULTS", {})
    if own is document:
        defaults = {key: value for key, value in defaults.items() if key not in MAIN_DIMENSIONS}
    config = Config(defaults | inherited | own)
    try:
        stack = family.read_layers(config)
        mlp_widths = stack.mlp_widths or mlps_without_experts(config, stack.experts, "intermediate_size")
        positions = read_positions(config)
        model = _unquantised_model(config, stack, mlp_widths, positions.limit)
        storage = read_storage(config, companions or {}, model, list_modules(model, stack, mlp_widths))
        # The keys around a nested config describe the other modalities.
        unread = {key: value for key, value in config.unread().items() if key in own}
        stored_as = {
            "precision": storage.quantisation.precision if storage.quantisation else "bf16",
            "quantisation": storage.quantisation,
            "checkpoint_kv_dtype": storage.kv_dtype,
            "warnings": [
                *stack.warnings,
                *positions.warnings,
                *storage.warnings,
                *unknown_key_warnings(unread),
            ],
        }
        return Model.model_validate(dict(model) | stored_as)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _language_model_values(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the language model's own keys, and those of the multimodal config around it, if there is one."""
    own = document
    inherited: dict[str, Any] = {}
    for key in LANGUAGE_MODEL_KEYS:
        # A null is harmless only beside the dimensions that it might have held.
        if key not in own or (own[key] is None and "hidden_size" in own):
            continue
        if not isinstance(own[key], dict):
            raise Config(own).wrong(key, "a JSON object")
        inherited |= own
        own = dict(own[key])
        if not own.get("quantization_config"):
            # An empty one inside must not hide the one that describes the whole checkpoint.
            own.pop("quantization_config", None)
    return own, inherited


def _family(config: Config) -> ModelFamily:
    model_type = config.text("model_type")
    family = readers().get(model_type.lower())
    if family is None:
        raise InputError(
            f"model_type {model_type!r:.60} is not understood; the known types are {', '.join(readers())}. "
            "Give the model's dimensions in the scenario instead"
        )
    return family


def _unquantised_model(
    config: Config, stack: LayerStack, mlp_widths: Sequence[int], max_positions: int
) -> Model:
    attention = _grouped(layer for layer in stack.attention if layer)
    if not attention:
        raise InputError("the config has no attention layer of any kind")
    attention_layers = sum(group.layers for group in attention)
    moe_layers = stack.experts.experts.layers if stack.experts else 0
    widths = [width for width in mlp_widths if width]
    return Model(
        hidden=config["hidden_size"],
        vocabulary=config["vocab_size"],
        max_positions=max_positions,
        attention=attention,
        # Every cost is linear in an MLP's width, so the mean stands for MLPs of several widths.
        mlp_width=ceil(sum(widths) / len(widths)) if widths else 0,
        mlp_layers=None if len(widths) + moe_layers == attention_layers else len(widths),
        gated_mlp=stack.gated_mlp,
        experts=stack.experts.experts if stack.experts else None,
        listed_layers=None if len(stack.attention) == attention_layers else len(stack.attention),
        tied_embeddings=config.flag("tie_word_embeddings"),
        layer_embeddings=stack.layer_embeddings,
    )


def _grouped(layers: Iterable[Attention]) -> list[Attention]:
    """Return equal layers as one group. The groups whose cache grows with every token come first."""
    groups = [layer.model_copy(update={"layers": count}) for layer, count in Counter(layers).items()]
    return sorted(groups, key=lambda group: group.kv_bytes("bf16") == 0)
