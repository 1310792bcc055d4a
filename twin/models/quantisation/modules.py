"""A model's matrices, under the names by which a quantiser's config may refer to them."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from twin.models.attention.base import Matrices, Matrix
from twin.models.attention.recurrent import RecurrentAttention
from twin.models.config import LayerStack
from twin.models.model import Model

LAYER_PREFIXES = (
    "model.layers",
    "model.language_model.layers",
    "language_model.model.layers",
    "thinker.model.layers",
    "layers",
)
"""The path to the layers depends on the wrapper around the model, and on the version of transformers."""
HEAD_NAMES = ("lm_head", "language_model.lm_head", "thinker.lm_head", "head")
NUMBERED_EXPERT_MATRICES = {"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}
FUSED_NAMES = {
    "q_proj": "qkv_proj",
    "k_proj": "qkv_proj",
    "v_proj": "qkv_proj",
    "gate_proj": "gate_up_proj",
    "up_proj": "gate_up_proj",
    "q_a_proj": "fused_qkv_a_proj",
    "kv_a_proj_with_mqa": "fused_qkv_a_proj",
    "in_proj_qkv": "in_proj_qkvz",
    "in_proj_z": "in_proj_qkvz",
    "in_proj_a": "in_proj_ba",
    "in_proj_b": "in_proj_ba",
}
"""Some checkpoints and engines keep several matrices in one module."""


class Part(Enum):
    DENSE = auto()
    EXPERTS = auto()
    HEAD = auto()


class Module(NamedTuple):
    names: Sequence[str]
    """Every full name that the module may have, such as `model.layers.0.self_attn.q_proj`."""
    matrix: Matrix
    part: Part


def list_modules(model: Model, stack: LayerStack, mlp_widths: Sequence[int]) -> Iterator[Module]:
    """Yield the modules that a quantiser may convert. Routers and embeddings stay in BF16.

    An engine runs all of a layer's routed experts in one format, so the first expert stands for them all.
    """
    names = stack.names
    prefixes = LAYER_PREFIXES + names.layer_prefixes
    for layer, attention in enumerate(stack.attention):
        paths = [f"{prefix}.{layer}" for prefix in prefixes]
        if attention:
            is_linear = isinstance(attention, RecurrentAttention)
            parent = names.linear_attention if is_linear else names.attention
            yield from _modules(_inside(paths, parent), attention.matrices(model.hidden))
        yield from _modules(_inside(paths, names.mlp), model.mlp_matrices(mlp_widths[layer]))
        yield from _modules(paths, model.layer_embedding_matrices())
        if stack.experts and layer in stack.experts.indices:
            shared_experts = model.mlp_matrices(stack.experts.experts.shared_width)
            yield from _modules(_inside(paths, names.shared_experts), shared_experts)
            yield from _modules(_inside(paths, names.moe), model.latent_matrices())
            expert = model.expert_matrices()
            if names.numbered_expert_matrices:
                expert = {NUMBERED_EXPERT_MATRICES[name]: matrix for name, matrix in expert.items()}
            # A checkpoint has a module for each expert, or one for them all.
            yield from _modules(_inside(paths, f"{names.experts}.0", names.experts), expert, Part.EXPERTS)
    if not model.tied_embeddings:
        yield Module(HEAD_NAMES, Matrix(model.hidden, model.vocabulary), Part.HEAD)


def _modules(parents: list[str], matrices: Matrices, part: Part = Part.DENSE) -> Iterator[Module]:
    for name, matrix in matrices.items():
        if matrix.parameters:
            own_names = [name, FUSED_NAMES[name]] if name in FUSED_NAMES else [name]
            yield Module(_inside(parents, *own_names), matrix, part)


def _inside(parents: list[str], *children: str) -> list[str]:
    return [f"{parent}.{child}" for parent in parents for child in children]
