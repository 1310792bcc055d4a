"""A model's dimensions, and the sizes that follow from them."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from twin.models.attention import (
    CompressedAttention,
    GroupedQueryAttention,
    KvDtype,
    LatentAttention,
    LinearAttention,
)
from twin.models.precision import Precision
from twin.schema import Count, CountOrZero, Preset, Spec

AnyAttention = Annotated[
    GroupedQueryAttention | LatentAttention | LinearAttention | CompressedAttention,
    Field(discriminator="type"),
]

MLP_MATRICES = 3
"""A gated MLP has a gate, an up and a down projection."""


class Experts(Spec):
    """The mixture-of-experts layers. Each token goes to `active` of a layer's `routed` experts."""

    layers: Count
    routed: Count
    active: Count
    width: Count
    shared_width: CountOrZero = 0


class Model(Preset):
    kind = "models"
    hidden: Count
    vocabulary: Count
    max_positions: Count
    attention: tuple[AnyAttention, ...] = Field(min_length=1, max_length=16)
    mlp_width: CountOrZero = Field(0, description="The MLP's width in the layers that have no experts")
    experts: Experts | None = None
    tied_embeddings: bool = False
    precision: Precision = Field("bf16", description="The precision of the published checkpoint")

    @model_validator(mode="after")
    def _experts_are_possible(self) -> Self:
        if self.moe_layers > self.layers:
            raise ValueError(f"experts.layers may not exceed the model's {self.layers} layers")
        if self.experts and self.experts.active > self.experts.routed:
            raise ValueError("experts.active may not exceed experts.routed")
        return self

    @property
    def layers(self) -> int:
        return sum(group.layers for group in self.attention)

    @property
    def moe_layers(self) -> int:
        return self.experts.layers if self.experts else 0

    @property
    def routed_experts(self) -> int:
        return self.experts.routed if self.experts else 0

    @property
    def head_parameters(self) -> int:
        return self.hidden * self.vocabulary

    @property
    def embedding_parameters(self) -> int:
        """The parameters of the input embeddings and the LM head together."""
        return self.head_parameters if self.tied_embeddings else 2 * self.head_parameters

    @property
    def dense_parameters(self) -> int:
        """The layers' parameters that every token uses: attention, MLPs, routers, shared experts."""
        attention = sum(group.layers * group.parameters(self.hidden) for group in self.attention)
        mlps = (self.layers - self.moe_layers) * self._mlp_parameters(self.mlp_width)
        if self.experts is None:
            return attention + mlps
        routers = self.moe_layers * self.hidden * self.experts.routed
        shared_experts = self.moe_layers * self._mlp_parameters(self.experts.shared_width)
        return attention + mlps + routers + shared_experts

    @property
    def expert_parameters(self) -> int:
        """The parameters of one routed expert, over all layers."""
        return self.moe_layers * self._mlp_parameters(self.experts.width) if self.experts else 0

    @property
    def parameters(self) -> int:
        return self._parameters_with(self.routed_experts)

    @property
    def active_parameters(self) -> int:
        return self._parameters_with(self.experts.active if self.experts else 0)

    def kv_bytes_per_token(self, dtype: KvDtype, tp: int = 1) -> int:
        """Return the cache that each token adds over an engine's `tp` GPUs, copies included."""
        sizes = (group.layers * group.kv_bytes(dtype) * tp / group.shards(tp) for group in self.attention)
        return round(sum(sizes))

    def state_bytes_per_sequence(self, dtype: KvDtype, tp: int = 1) -> int:
        """Return a sequence's cache of fixed size over an engine's `tp` GPUs, copies included."""
        sizes = (group.layers * group.state_bytes(dtype) * tp / group.shards(tp) for group in self.attention)
        return round(sum(sizes))

    def _mlp_parameters(self, width: int) -> int:
        return MLP_MATRICES * self.hidden * width

    def _parameters_with(self, experts: int) -> int:
        return self.embedding_parameters + self.dense_parameters + experts * self.expert_parameters
