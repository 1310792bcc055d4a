"""Grouped-query attention caches a key and a value for each token and KV head."""

from math import inf
from typing import Literal, Self

from pydantic import Field, model_validator

from twin.models.attention.base import (
    ELEMENT_BYTES,
    Attention,
    Indexer,
    KvDtype,
    Matrices,
    Matrix,
    Scan,
    visit_flops,
)
from twin.schema import Count


class GroupedQueryAttention(Attention):
    """Multi-head or grouped-query attention, over the whole context, a sliding window or a chunk."""

    type: Literal["gqa"] = "gqa"
    kv_heads: Count
    head_dim: Count
    v_dim: Count | None = Field(None, description="A value has this size, if it differs from a key's.")
    window: Count | None = None
    chunked: bool = Field(False, description="The window does not slide, but starts afresh when it is full.")
    gated: bool = False
    value_from_key: bool = Field(False, description="One projection gives both. Both are still cached.")
    borrows_kv: bool = Field(False, description="The layers read an earlier layer's cache, and keep none.")
    cross: bool = Field(False, description="The layers attend to an image, so text adds nothing to scan.")
    indexer: Indexer | None = Field(None, description="Its keys are always in BF16, and whole on every GPU.")

    @model_validator(mode="after")
    def _window_is_possible(self) -> Self:
        if self.chunked and not self.window:
            raise ValueError("chunked attention needs a window, which is the size of a chunk")
        if self.window and self.indexer:
            raise ValueError("attention may have a window or an indexer, but not both")
        return self

    def matrices(self, hidden: int) -> Matrices:
        # The gate is a second half of the query's projection.
        gate_dim = self._value_dim() if self.gated else 0
        matrices = {
            "q_proj": Matrix(hidden, self.heads * (self.head_dim + gate_dim)),
            "o_proj": Matrix(self.heads * self._value_dim(), hidden),
        }
        if self.indexer:
            matrices["index_q_proj"] = Matrix(hidden, self.indexer.heads * self.indexer.head_dim)
            matrices["index_k_proj"] = Matrix(hidden, self.indexer.head_dim)
        if self.borrows_kv:
            return matrices
        matrices["k_proj"] = Matrix(hidden, self.kv_heads * self.head_dim)
        if not self.value_from_key:
            matrices["v_proj"] = Matrix(hidden, self.kv_heads * self._value_dim())
        return matrices

    def scans(self, dtype: KvDtype) -> list[Scan]:
        if self.cross:
            return []
        flops = visit_flops(self.heads, self.head_dim, self._value_dim())
        if self.indexer:
            selected = Scan(flops, self._entry_bytes(dtype), limit=self.indexer.top_k)
            return [selected, self.indexer.scan("bf16")._replace(sharded=False)]
        chunk = self.window if self.window and self.chunked else 0
        return [Scan(flops, self._entry_bytes(dtype), limit=self.window or inf, chunk=chunk)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        if self.window or self.borrows_kv or self.cross:
            return 0
        return self._entry_bytes(dtype) + self.unsharded_kv_bytes()

    def unsharded_kv_bytes(self) -> float:
        return self.indexer.key_bytes("bf16") if self.indexer else 0

    def state_bytes(self, dtype: KvDtype) -> float:
        return (self.window or 0) * self.window_bytes(dtype)

    def window_bytes(self, dtype: KvDtype) -> float:
        return self._entry_bytes(dtype) if self.window and not self.borrows_kv else 0

    def shards(self, tp: int) -> int:
        return min(tp, self.kv_heads)

    def _value_dim(self) -> int:
        return self.v_dim or self.head_dim

    def _entry_bytes(self, dtype: KvDtype) -> int:
        return self.kv_heads * (self.head_dim + self._value_dim()) * ELEMENT_BYTES[dtype]
