"""Kinds of attention layer. Each gives its weights, its cache and the scans that a query makes."""

from abc import abstractmethod
from math import inf
from typing import Literal, NamedTuple

from twin.schema import Count, CountOrZero, Spec

KvDtype = Literal["bf16", "fp8", "mixed", "fp32"]
"""`mixed` keeps the cache in BF16 and a sparse indexer's keys in FP8. Engines on a CPU use `fp32`."""


def element_bytes(dtype: KvDtype) -> int:
    return {"fp8": 1, "fp32": 4}.get(dtype, 2)


class Scan(NamedTuple):
    """A query visits min(context / stride, limit) cache entries."""

    flops: float
    entry_bytes: float
    stride: int = 1
    limit: float = inf
    expanded: tuple[float, float] | None = None
    """Another way to do it: FLOPs for each visit, after FLOPs spent once on each entry."""


class Indexer(Spec):
    """Scores every entry cheaply, so that attention need visit only the best."""

    heads: Count
    head_dim: Count
    top_k: Count

    def key_bytes(self, dtype: KvDtype) -> int:
        if dtype in ("fp8", "mixed"):
            return self.head_dim + 4  # one FP32 scale
        return element_bytes(dtype) * self.head_dim

    def parameters(self, hidden: int, query_width: int) -> int:
        return query_width * self.heads * self.head_dim + hidden * (self.head_dim + self.heads)

    def scan(self, dtype: KvDtype, stride: int = 1) -> Scan:
        return Scan(2 * self.heads * self.head_dim, self.key_bytes(dtype), stride)


class Attention(Spec):
    """`layers` like layers. Every figure is for one of them."""

    layers: Count
    heads: Count

    @abstractmethod
    def parameters(self, hidden: int) -> int: ...

    @abstractmethod
    def scans(self, dtype: KvDtype) -> list[Scan]: ...

    @abstractmethod
    def kv_bytes(self, dtype: KvDtype) -> float:
        """Cache that grows, for each token."""

    def state_bytes(self, dtype: KvDtype) -> float:
        """Cache of a fixed size, for each sequence."""
        return 0

    def shards(self, tp: int) -> int:
        """How many ways tensor parallelism can split the cache; past that it makes copies."""
        return 1


class Grouped(Attention):
    """Multi-head or grouped-query attention, over everything or a sliding window."""

    type: Literal["gqa"] = "gqa"
    kv_heads: Count
    head_dim: Count
    window: Count | None = None
    gated: bool = False

    def parameters(self, hidden: int) -> int:
        return hidden * self.head_dim * ((2 + self.gated) * self.heads + 2 * self.kv_heads)

    def _entry_bytes(self, dtype: KvDtype) -> int:
        return 2 * self.kv_heads * self.head_dim * element_bytes(dtype)

    def scans(self, dtype: KvDtype) -> list[Scan]:
        return [Scan(4 * self.heads * self.head_dim, self._entry_bytes(dtype), limit=self.window or inf)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        return 0 if self.window else self._entry_bytes(dtype)

    def state_bytes(self, dtype: KvDtype) -> float:
        return (self.window or 0) * self._entry_bytes(dtype)

    def shards(self, tp: int) -> int:
        return min(tp, self.kv_heads)


class Latent(Attention):
    """Multi-head latent attention, which is sparse when it has an indexer."""

    type: Literal["mla"] = "mla"
    q_rank: CountOrZero = 0
    kv_rank: Count
    nope_dim: Count
    rope_dim: Count
    v_dim: Count
    indexer: Indexer | None = None

    def parameters(self, hidden: int) -> int:
        query_width = self.q_rank or hidden
        query = hidden * self.q_rank + query_width * self.heads * (self.nope_dim + self.rope_dim)
        cache = hidden * (self.kv_rank + self.rope_dim) + self._expansion()
        index = self.indexer.parameters(hidden, query_width) if self.indexer else 0
        return query + cache + index + self.heads * self.v_dim * hidden

    def _expansion(self) -> int:
        return self.kv_rank * self.heads * (self.nope_dim + self.v_dim)

    def _entry_bytes(self, dtype: KvDtype) -> int:
        if self.indexer and dtype == "fp8":  # an FP32 scale to 128 elements, and RoPE left in BF16
            return self.kv_rank + self.kv_rank // 32 + 2 * self.rope_dim
        return (self.kv_rank + self.rope_dim) * element_bytes(dtype)

    def scans(self, dtype: KvDtype) -> list[Scan]:
        absorbed = Scan(2 * self.heads * (2 * self.kv_rank + self.rope_dim), self._entry_bytes(dtype))
        if self.indexer:
            return [absorbed._replace(limit=self.indexer.top_k), self.indexer.scan(dtype)]
        visit = 2 * self.heads * (self.nope_dim + self.rope_dim + self.v_dim)
        return [absorbed._replace(expanded=(visit, 2 * self._expansion()))]

    def kv_bytes(self, dtype: KvDtype) -> float:
        return self._entry_bytes(dtype) + (self.indexer.key_bytes(dtype) if self.indexer else 0)


class Linear(Attention):
    """Gated DeltaNet: an FP32 matrix for each value head, and a short convolution."""

    type: Literal["linear"] = "linear"
    key_heads: Count
    key_dim: Count
    value_dim: Count
    conv_kernel: Count

    def _channels(self) -> int:
        return 2 * self.key_heads * self.key_dim + self.heads * self.value_dim

    def parameters(self, hidden: int) -> int:
        gate_and_output = 2 * self.heads * self.value_dim
        return hidden * (self._channels() + gate_and_output + 2 * self.heads)

    def scans(self, dtype: KvDtype) -> list[Scan]:
        """The state is read and written back."""
        return [Scan(6 * self.heads * self.key_dim * self.value_dim, 2 * self.state_bytes(dtype), limit=1)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        return 0

    def state_bytes(self, dtype: KvDtype) -> float:
        return 4 * self.heads * self.key_dim * self.value_dim + 2 * (self.conv_kernel - 1) * self._channels()

    def shards(self, tp: int) -> int:
        return min(tp, self.key_heads)


class Compressed(Attention):
    """A sliding window, and one entry for every `ratio` tokens before it (none if `ratio` is 0)."""

    type: Literal["compressed"] = "compressed"
    head_dim: Count
    rope_dim: Count
    q_rank: Count
    o_rank: Count
    o_groups: Count
    window: Count
    ratio: CountOrZero
    indexer: Indexer | None = None

    def parameters(self, hidden: int) -> int:
        width = self.heads * self.head_dim
        total = (hidden + width) * self.q_rank + hidden * self.head_dim
        total += (width + self.o_groups * hidden) * self.o_rank
        if self.indexer:  # overlapping windows double both compressors
            compressors = 4 * hidden * (self.head_dim + self.indexer.head_dim)
            return total + compressors + self.indexer.parameters(hidden, self.q_rank)
        return total + (2 * hidden * self.head_dim if self.ratio else 0)

    def _entry_bytes(self, dtype: KvDtype) -> int:
        if dtype == "fp8":  # a one-byte scale to 64 elements, and RoPE left in BF16
            return self.head_dim + self.head_dim // 64 + self.rope_dim
        return element_bytes(dtype) * self.head_dim

    def scans(self, dtype: KvDtype) -> list[Scan]:
        window = Scan(4 * self.heads * self.head_dim, self._entry_bytes(dtype), limit=self.window)
        if not self.ratio:
            return [window]
        past = window._replace(stride=self.ratio, limit=self.indexer.top_k if self.indexer else inf)
        return [window, past, *([self.indexer.scan(dtype, self.ratio)] if self.indexer else [])]

    def kv_bytes(self, dtype: KvDtype) -> float:
        index = self.indexer.key_bytes(dtype) if self.indexer else 0
        return (self._entry_bytes(dtype) + index) / self.ratio if self.ratio else 0

    def state_bytes(self, dtype: KvDtype) -> float:
        return self.window * self._entry_bytes(dtype)
