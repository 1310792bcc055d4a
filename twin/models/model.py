"""A model's dimensions, and the sizes that follow from them."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from twin.models.attention import Compressed, Grouped, KvDtype, Latent, Linear
from twin.models.precision import Precision
from twin.schema import Count, CountOrZero, Preset, Spec

AnyAttention = Annotated[Grouped | Latent | Linear | Compressed, Field(discriminator="type")]


class Experts(Spec):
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
    mlp_width: CountOrZero = Field(0, description="Of the layers without experts")
    experts: Experts | None = None
    tied_embeddings: bool = False
    precision: Precision = Field("bf16", description="Of the published checkpoint")

    @model_validator(mode="after")
    def _experts_are_possible(self) -> Self:
        if self.experts and (self.experts.layers > self.layers or self.experts.active > self.experts.routed):
            raise ValueError("experts.layers may not exceed the layers, nor experts.active experts.routed")
        return self

    @property
    def layers(self) -> int:
        return sum(attention.layers for attention in self.attention)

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
        return self.head_parameters * (1 if self.tied_embeddings else 2)

    @property
    def dense_parameters(self) -> int:
        """What every token passes through inside the layers: attention, MLPs, routers, shared experts."""
        total = sum(attention.layers * attention.parameters(self.hidden) for attention in self.attention)
        if experts := self.experts:
            total += experts.layers * self.hidden * (3 * experts.shared_width + experts.routed)
        return total + (self.layers - (experts.layers if experts else 0)) * 3 * self.hidden * self.mlp_width

    @property
    def expert_parameters(self) -> int:
        """Of one routed expert, over all layers."""
        return self.experts.layers * 3 * self.hidden * self.experts.width if self.experts else 0

    @property
    def parameters(self) -> int:
        return self._parameters_with(self.experts.routed if self.experts else 0)

    @property
    def active_parameters(self) -> int:
        return self._parameters_with(self.experts.active if self.experts else 0)

    def _parameters_with(self, experts: int) -> int:
        return self.embedding_parameters + self.dense_parameters + experts * self.expert_parameters

    def kv_bytes_per_token(self, dtype: KvDtype, tp: int = 1) -> int:
        """Summed over an engine's `tp` GPUs, so copies count."""
        return round(sum(a.layers * a.kv_bytes(dtype) * tp / a.shards(tp) for a in self.attention))

    def state_bytes_per_sequence(self, dtype: KvDtype, tp: int = 1) -> int:
        return round(sum(a.layers * a.state_bytes(dtype) * tp / a.shards(tp) for a in self.attention))
