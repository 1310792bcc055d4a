"""Latent attention caches one short vector for each token, which all heads share."""

from typing import Literal

from pydantic import Field

from twin.models.attention.base import (
    BF16_BYTES,
    ELEMENT_BYTES,
    FLOPS_PER_MAC,
    FP8_BYTES,
    FP32_BYTES,
    Attention,
    Expansion,
    Indexer,
    KvDtype,
    Matrices,
    Matrix,
    Scan,
    visit_flops,
)
from twin.schema import Count, CountOrZero

LATENT_SCALE_GROUP = 128
"""In FP8, sparse latent attention keeps one FP32 scale for this many elements of the latent."""


class LatentAttention(Attention):
    """Multi-head latent attention (MLA), which is sparse when it has an indexer."""

    type: Literal["mla"] = "mla"
    q_rank: CountOrZero = 0
    kv_rank: Count
    nope_dim: Count
    rope_dim: Count
    v_dim: Count
    gated: bool = False
    indexer: Indexer | None = None
    borrows_index: bool = Field(
        False, description="The layers visit the entries that an earlier layer's indexer chose."
    )

    def matrices(self, hidden: int) -> Matrices:
        queries = self.heads * (self.nope_dim + self.rope_dim)
        matrices = {
            "kv_a_proj_with_mqa": Matrix(hidden, self.kv_rank + self.rope_dim),
            "kv_b_proj": self._up_projection(),
            "o_proj": Matrix(self.heads * self.v_dim, hidden),
        }
        if self.gated:
            matrices["g_proj"] = Matrix(hidden, self.heads * self.v_dim)
        if self.q_rank:
            matrices["q_a_proj"] = Matrix(hidden, self.q_rank)
            matrices["q_b_proj"] = Matrix(self.q_rank, queries)
        else:
            matrices["q_proj"] = Matrix(hidden, queries)
        if self.indexer and not self.borrows_index:
            matrices |= self.indexer.matrices(hidden, query_width=self.q_rank or hidden)
        return matrices

    def scans(self, dtype: KvDtype) -> list[Scan]:
        # In the absorbed form, the latent itself serves as both the key and the value.
        absorbed_flops = visit_flops(self.heads, self.kv_rank + self.rope_dim, self.kv_rank)
        entry_bytes = self._entry_bytes(dtype)
        if self.indexer:
            selected = Scan(absorbed_flops, entry_bytes, limit=self.indexer.top_k)
            return [selected] if self.borrows_index else [selected, self.indexer.scan(dtype)]
        expansion = Expansion(
            visit_flops=visit_flops(self.heads, self.nope_dim + self.rope_dim, self.v_dim),
            entry_flops=FLOPS_PER_MAC * self._up_projection().parameters,
        )
        return [Scan(absorbed_flops, entry_bytes, expansion=expansion)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        indexer_bytes = self.indexer.key_bytes(dtype) if self.indexer and not self.borrows_index else 0
        return self._entry_bytes(dtype) + indexer_bytes

    def _up_projection(self) -> Matrix:
        return Matrix(self.kv_rank, self.heads * (self.nope_dim + self.v_dim))

    def _entry_bytes(self, dtype: KvDtype) -> int:
        if self.indexer and dtype == "fp8":
            scale_bytes = self.kv_rank * FP32_BYTES // LATENT_SCALE_GROUP
            return self.kv_rank * FP8_BYTES + scale_bytes + self.rope_dim * BF16_BYTES
        return (self.kv_rank + self.rope_dim) * ELEMENT_BYTES[dtype]
