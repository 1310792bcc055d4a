"""A recurrent layer keeps a state of a fixed size for each sequence, and caches nothing for a token."""

from abc import abstractmethod
from typing import Literal

from pydantic import Field

from twin.models.attention.base import (
    BF16_BYTES,
    ELEMENT_BYTES,
    FLOPS_PER_MAC,
    FP32_BYTES,
    Attention,
    KvDtype,
    Matrices,
    Matrix,
    Scan,
)
from twin.schema import Count

DELTA_RULE_PRODUCTS = 3
"""For each token, the delta rule recalls a value from the state, updates the state, and queries it."""
STATE_SPACE_PRODUCTS = 2
"""For each token, a state-space layer adds an outer product to its state, and queries the state."""


class RecurrentAttention(Attention):
    """The state is a matrix for each head, and the latest inputs of a short convolution."""

    conv_kernel: Count

    def scans(self, dtype: KvDtype) -> list[Scan]:
        flops = FLOPS_PER_MAC * self._products() * self._matrix_elements()
        read_and_written_bytes = 2 * self.state_bytes(dtype)
        return [Scan(flops, read_and_written_bytes, limit=1)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        return 0

    def state_bytes(self, dtype: KvDtype) -> float:
        conv_elements = (self.conv_kernel - 1) * self._conv_channels()
        return self._matrix_elements() * self._element_bytes() + conv_elements * BF16_BYTES

    @abstractmethod
    def _products(self) -> int:
        """Return how many products with the whole matrix each token takes."""

    @abstractmethod
    def _element_bytes(self) -> int: ...

    @abstractmethod
    def _matrix_elements(self) -> int: ...

    @abstractmethod
    def _conv_channels(self) -> int: ...


class LinearAttention(RecurrentAttention):
    """This is Gated DeltaNet, which has an FP32 matrix for each value head."""

    type: Literal["linear"] = "linear"
    key_heads: Count
    key_dim: Count
    value_dim: Count
    decay_rank: Count | None = Field(
        None, description="Each channel has its own decay, made through this rank, as in Kimi's variant."
    )
    gate_rank: Count | None = Field(None, description="The output's gate is made through this rank.")

    def matrices(self, hidden: int) -> Matrices:
        values = self.heads * self.value_dim
        matrices = {
            "in_proj_qkv": Matrix(hidden, self._conv_channels()),
            "in_proj_b": Matrix(hidden, self.heads),  # the step size
            "out_proj": Matrix(values, hidden),
        }
        if self.decay_rank:
            matrices["f_a_proj"] = Matrix(hidden, self.decay_rank)
            matrices["f_b_proj"] = Matrix(self.decay_rank, self.heads * self.key_dim)
        else:
            matrices["in_proj_a"] = Matrix(hidden, self.heads)
        if self.gate_rank:
            matrices["g_a_proj"] = Matrix(hidden, self.gate_rank)
            matrices["g_b_proj"] = Matrix(self.gate_rank, values)
        else:
            matrices["in_proj_z"] = Matrix(hidden, values)
        return matrices

    def shards(self, tp: int) -> int:
        return min(tp, self.key_heads)

    def _products(self) -> int:
        return DELTA_RULE_PRODUCTS

    def _element_bytes(self) -> int:
        return FP32_BYTES

    def _matrix_elements(self) -> int:
        return self.heads * self.key_dim * self.value_dim

    def _conv_channels(self) -> int:
        query_and_key = 2 * self.key_heads * self.key_dim
        return query_and_key + self.heads * self.value_dim


class Mamba(RecurrentAttention):
    """This is the state-space layer of Mamba-2."""

    type: Literal["mamba"] = "mamba"
    head_dim: Count
    state_dim: Count
    groups: Count
    state_dtype: Literal["fp32", "bf16"] = "fp32"

    def matrices(self, hidden: int) -> Matrices:
        width = self.heads * self.head_dim
        gate_and_step_size = width + self.heads
        return {
            "in_proj": Matrix(hidden, self._conv_channels() + gate_and_step_size),
            "out_proj": Matrix(width, hidden),
        }

    def shards(self, tp: int) -> int:
        return min(tp, self.heads)

    def _products(self) -> int:
        return STATE_SPACE_PRODUCTS

    def _element_bytes(self) -> int:
        return ELEMENT_BYTES[self.state_dtype]

    def _matrix_elements(self) -> int:
        return self.heads * self.head_dim * self.state_dim

    def _conv_channels(self) -> int:
        input_and_output_maps = 2 * self.groups * self.state_dim
        return self.heads * self.head_dim + input_and_output_maps
