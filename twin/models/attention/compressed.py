"""Compressed attention caches one entry for a run of tokens, as in DeepSeek-V4."""

from typing import Literal

from twin.models.attention.base import (
    BF16_BYTES,
    ELEMENT_BYTES,
    FP8_BYTES,
    Attention,
    Indexer,
    KvDtype,
    Matrices,
    Matrix,
    Scan,
    visit_flops,
)
from twin.schema import Count, CountOrZero

COMPRESSED_SCALE_GROUP = 64
"""In FP8, compressed attention keeps a one-byte scale for this many elements."""


class CompressedAttention(Attention):
    """A sliding window, and one cache entry for every `ratio` tokens before it (none if `ratio` is 0)."""

    type: Literal["compressed"] = "compressed"
    head_dim: Count
    rope_dim: Count
    q_rank: Count
    o_rank: Count
    o_groups: Count
    window: Count
    ratio: CountOrZero
    indexer: Indexer | None = None

    def matrices(self, hidden: int) -> Matrices:
        width = self.heads * self.head_dim
        matrices = {
            "wq_a": Matrix(hidden, self.q_rank),
            "wq_b": Matrix(self.q_rank, width),
            "wkv": Matrix(hidden, self.head_dim),
            "wo_a": Matrix(width, self.o_rank),
            "wo_b": Matrix(self.o_groups * self.o_rank, hidden),
        }
        if self.indexer:
            matrices |= self.indexer.matrices(hidden, self.q_rank)
        if self.ratio:
            matrices["compressor"] = Matrix(hidden, self._compressor_outputs())
        return matrices

    def scans(self, dtype: KvDtype) -> list[Scan]:
        flops = visit_flops(self.heads, self.head_dim, self.head_dim)
        entry_bytes = self._entry_bytes(dtype)
        window = Scan(flops, entry_bytes, limit=self.window)
        if not self.ratio:
            return [window]
        if not self.indexer:
            return [window, Scan(flops, entry_bytes, stride=self.ratio)]
        selected = Scan(flops, entry_bytes, stride=self.ratio, limit=self.indexer.top_k)
        return [window, selected, self.indexer.scan(dtype, stride=self.ratio)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        if not self.ratio:
            return 0
        indexer_bytes = self.indexer.key_bytes(dtype) if self.indexer else 0
        return (self._entry_bytes(dtype) + indexer_bytes) / self.ratio

    def state_bytes(self, dtype: KvDtype) -> float:
        return self.window * self._entry_bytes(dtype)

    def _compressor_outputs(self) -> int:
        """Return the width of the compressors, which project each token to a value and to a gate."""
        projections = 2
        if self.indexer:
            # The indexer has a compressor of its own, and overlapping windows double both.
            return 2 * projections * (self.head_dim + self.indexer.head_dim)
        return projections * self.head_dim

    def _entry_bytes(self, dtype: KvDtype) -> int:
        if dtype == "fp8":
            scale_bytes = self.head_dim // COMPRESSED_SCALE_GROUP
            return (self.head_dim - self.rope_dim) * FP8_BYTES + scale_bytes + self.rope_dim * BF16_BYTES
        return self.head_dim * ELEMENT_BYTES[dtype]
