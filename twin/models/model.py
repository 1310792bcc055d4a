"""A model's dimensions, and the sizes that follow from them."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from twin.models.attention.base import BF16_BYTES, KvDtype, Matrices, Matrix, count_parameters
from twin.models.attention.compressed import CompressedAttention
from twin.models.attention.grouped_query import GroupedQueryAttention
from twin.models.attention.latent import LatentAttention
from twin.models.attention.recurrent import LinearAttention, Mamba
from twin.models.precision import FOUR_BIT, Precision, Quantisation, mean_bytes_per_parameter, usual_weights
from twin.schema import Count, CountOrZero, Preset, Spec

AnyAttention = Annotated[
    GroupedQueryAttention | LatentAttention | LinearAttention | Mamba | CompressedAttention,
    Field(discriminator="type"),
]


class Experts(Spec):
    """The mixture-of-experts layers. Each token goes to `active` of a layer's `routed` experts."""

    layers: Count
    routed: Count
    active: Count
    width: Count
    shared_width: CountOrZero = 0
    latent_width: Count | None = Field(
        None, description="A token is projected down to this width for the routed experts, and back up."
    )


class LayerEmbeddings(Spec):
    """A second table of embeddings, which gives every layer its own small vector for each token."""

    vocabulary: Count
    width: Count


class Model(Preset):
    kind = "models"
    hidden: Count
    vocabulary: Count
    max_positions: Count
    attention: tuple[AnyAttention, ...] = Field(min_length=1, max_length=16)
    mlp_width: CountOrZero = Field(0, description="The MLP's width in the layers that have no experts")
    mlp_layers: CountOrZero | None = Field(
        None, description="The number of MLPs. By default each attention layer has an MLP or experts."
    )
    gated_mlp: bool = Field(True, description="MLPs and experts have a gate beside the up projection.")
    experts: Experts | None = None
    listed_layers: Count | None = Field(
        None, description="The number of layers in the config, if some of them have no attention"
    )
    tied_embeddings: bool = False
    layer_embeddings: LayerEmbeddings | None = None
    precision: Precision = Field("bf16", description="The precision of the published checkpoint")
    quantisation: Quantisation | None = Field(
        None, description="How the checkpoint stores each part. By default that follows from `precision`."
    )
    checkpoint_kv_dtype: KvDtype | None = Field(
        None, description="The checkpoint was calibrated for a KV cache of this type."
    )
    warnings: tuple[Annotated[str, Field(max_length=1000)], ...] = Field(
        (), max_length=16, description="What the model's config left unclear"
    )

    @model_validator(mode="after")
    def _experts_are_possible(self) -> Self:
        if self.mlp_layers is None and self.moe_layers > self.layers:
            raise ValueError(f"experts.layers may not exceed the model's {self.layers} layers")
        if self.experts and self.experts.active > self.experts.routed:
            raise ValueError("experts.active may not exceed experts.routed")
        return self

    @property
    def layers(self) -> int:
        """The number of attention layers, of every kind."""
        return sum(group.layers for group in self.attention)

    @property
    def moe_layers(self) -> int:
        return self.experts.layers if self.experts else 0

    @property
    def dense_mlp_layers(self) -> int:
        return self.layers - self.moe_layers if self.mlp_layers is None else self.mlp_layers

    @property
    def routed_experts(self) -> int:
        return self.experts.routed if self.experts else 0

    @property
    def head_parameters(self) -> int:
        return self.hidden * self.vocabulary

    @property
    def lookup_parameters(self) -> int:
        """The parameters that are only looked up: the input embeddings, unless they are also the LM head."""
        parameters = 0 if self.tied_embeddings else self.head_parameters
        if self.layer_embeddings:
            parameters += self.layers * self.layer_embeddings.vocabulary * self.layer_embeddings.width
        return parameters

    @property
    def embedding_parameters(self) -> int:
        """The parameters of the input embeddings and the LM head together."""
        return self.lookup_parameters + self.head_parameters

    @property
    def dense_parameters(self) -> int:
        """The layers' parameters that every token uses: attention, MLPs, routers, shared experts."""
        parameters = sum(group.layers * group.parameters(self.hidden) for group in self.attention)
        parameters += self.dense_mlp_layers * count_parameters(self.mlp_matrices(self.mlp_width))
        parameters += self.layers * count_parameters(self.layer_embedding_matrices())
        if self.experts:
            router = self.hidden * self.experts.routed
            shared_experts = count_parameters(self.mlp_matrices(self.experts.shared_width))
            latent_projections = count_parameters(self.latent_matrices())
            parameters += self.moe_layers * (router + shared_experts + latent_projections)
        return parameters

    @property
    def expert_parameters(self) -> int:
        """The parameters of one routed expert, over all layers."""
        return self.moe_layers * count_parameters(self.expert_matrices())

    @property
    def parameters(self) -> int:
        return self._parameters_with(self.routed_experts)

    @property
    def active_parameters(self) -> int:
        return self._parameters_with(self.experts.active if self.experts else 0)

    def mlp_matrices(self, width: int, inputs: int | None = None) -> Matrices:
        """Return the matrices of one MLP. By default it takes in a token at its full width."""
        inputs = inputs or self.hidden
        matrices = {"up_proj": Matrix(inputs, width), "down_proj": Matrix(width, inputs)}
        if self.gated_mlp:
            matrices["gate_proj"] = Matrix(inputs, width)
        return matrices

    def expert_matrices(self) -> Matrices:
        """Return the matrices of one routed expert in one layer."""
        return self.mlp_matrices(self.experts.width, self.experts.latent_width) if self.experts else {}

    def latent_matrices(self) -> Matrices:
        """Return one layer's projections to the experts' latent width and back."""
        if not self.experts or not self.experts.latent_width:
            return {}
        return {
            "fc1_latent_proj": Matrix(self.hidden, self.experts.latent_width),
            "fc2_latent_proj": Matrix(self.experts.latent_width, self.hidden),
        }

    def layer_embedding_matrices(self) -> Matrices:
        """Return the matrices with which one layer mixes in its own embedding."""
        if not self.layer_embeddings:
            return {}
        return {
            "per_layer_model_projection": Matrix(self.hidden, self.layer_embeddings.width),
            "per_layer_input_gate": Matrix(self.hidden, self.layer_embeddings.width),
            "per_layer_projection": Matrix(self.layer_embeddings.width, self.hidden),
        }

    def quantisation_in(self, precision: Precision) -> Quantisation:
        """Return how the weights are stored when the model is served in this precision.

        In the checkpoint's own precision that is known. In any other it is as such checkpoints usually are.
        """
        if self.quantisation and self.quantisation.precision == precision:
            return self.quantisation
        if self.experts is None:
            return Quantisation(dense=(usual_weights(precision),))
        dense_precision = precision
        if precision in FOUR_BIT:
            # A four-bit MoE checkpoint quantises only its routed experts. One that was made from FP8 has a
            # mix of BF16 and four bits in its other layers, which is about as large as FP8 without blocks.
            dense_precision = "fp8" if self.precision == "fp8" else "bf16"
        # FP8 usually has block scales in an MoE model, and one scale a tensor in a dense one.
        return Quantisation(
            dense=(usual_weights(dense_precision, block_scaled=precision not in FOUR_BIT),),
            experts=(usual_weights(precision, block_scaled=True),),
        )

    @property
    def weight_bytes(self) -> int:
        """The size of all the weights, in the checkpoint's own precisions."""
        quantisation = self.quantisation_in(self.precision)
        embeddings = self.lookup_parameters * BF16_BYTES
        head = self.head_parameters * mean_bytes_per_parameter(quantisation.head)
        dense = self.dense_parameters * mean_bytes_per_parameter(quantisation.dense)
        one_expert = self.expert_parameters * mean_bytes_per_parameter(quantisation.experts)
        return round(embeddings + head + dense + self.routed_experts * one_expert)

    def kv_bytes_per_token(self, dtype: KvDtype, tp: int = 1) -> int:
        """Return the cache that each token adds over an engine's `tp` GPUs, copies included."""
        return round(sum(group.layers * group.kv_bytes_with_copies(dtype, tp) for group in self.attention))

    def state_bytes_per_sequence(self, dtype: KvDtype, tp: int = 1) -> int:
        """Return a sequence's cache of fixed size over an engine's `tp` GPUs, copies included."""
        sizes = (group.layers * group.state_bytes(dtype) * tp / group.shards(tp) for group in self.attention)
        return round(sum(sizes))

    def window_bytes_per_token(self, dtype: KvDtype, tp: int = 1) -> int:
        """Return the cache that each token has in the layers with a sliding window, copies included."""
        sizes = (group.layers * group.window_bytes(dtype) * tp / group.shards(tp) for group in self.attention)
        return round(sum(sizes))

    def warnings_with(self, kv_dtype: KvDtype) -> list[str]:
        """Return what a result must say about the model, when it is served with this KV cache."""
        warnings = list(self.warnings)
        if self.checkpoint_kv_dtype not in (None, kv_dtype):
            warnings.append(
                f"The checkpoint was calibrated for a KV cache in {self.checkpoint_kv_dtype}, which an "
                f"engine may then choose by itself, but these figures are for {kv_dtype}. "
                f"Set kv_dtype to {self.checkpoint_kv_dtype} if yours does."
            )
        return warnings

    def _parameters_with(self, experts: int) -> int:
        return self.embedding_parameters + self.dense_parameters + experts * self.expert_parameters
