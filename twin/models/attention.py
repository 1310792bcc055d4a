"""The kinds of attention layer. Each kind gives its weights, its cache, and the scans that a query makes."""

from abc import abstractmethod
from math import inf
from typing import Literal, NamedTuple

from twin.schema import Count, CountOrZero, Spec

KvDtype = Literal["bf16", "fp8", "mixed", "fp32"]
"""`mixed` keeps the cache in BF16 and a sparse indexer's keys in FP8. Engines on a CPU use `fp32`."""

FP8_BYTES = 1
BF16_BYTES = 2
FP32_BYTES = 4
ELEMENT_BYTES: dict[KvDtype, int] = {
    "bf16": BF16_BYTES,
    "fp8": FP8_BYTES,
    "mixed": BF16_BYTES,
    "fp32": FP32_BYTES,
}
FLOPS_PER_MAC = 2
"""A multiply-accumulate counts as two FLOPs."""


class Expansion(NamedTuple):
    """Prefill may expand each cache entry once, at `entry_flops`, after which a visit takes `visit_flops`."""

    visit_flops: float
    entry_flops: float


class Scan(NamedTuple):
    """One sweep of a query over a cache, in which it visits min(context / stride, limit) entries."""

    visit_flops: float
    entry_bytes: float
    stride: int = 1
    limit: float = inf
    expansion: Expansion | None = None


def _visit_flops(heads: int, key_dim: int, value_dim: int) -> int:
    """Return the FLOPs for every head to score one key, and to add up the value that goes with it."""
    return FLOPS_PER_MAC * heads * (key_dim + value_dim)


class Indexer(Spec):
    """An indexer scores every cache entry cheaply, so that attention need visit only the `top_k` best."""

    heads: Count
    head_dim: Count
    top_k: Count

    def key_bytes(self, dtype: KvDtype) -> int:
        if dtype in ("fp8", "mixed"):
            scale_bytes = FP32_BYTES
            return self.head_dim * FP8_BYTES + scale_bytes
        return self.head_dim * ELEMENT_BYTES[dtype]

    def parameters(self, hidden: int, query_width: int) -> int:
        queries = query_width * self.heads * self.head_dim
        key_and_head_weights = hidden * (self.head_dim + self.heads)
        return queries + key_and_head_weights

    def scan(self, dtype: KvDtype, stride: int = 1) -> Scan:
        return Scan(_visit_flops(self.heads, self.head_dim, value_dim=0), self.key_bytes(dtype), stride)


class Attention(Spec):
    """A group of `layers` identical attention layers. Every method gives the figure for one layer."""

    layers: Count
    heads: Count

    @abstractmethod
    def parameters(self, hidden: int) -> int: ...

    @abstractmethod
    def scans(self, dtype: KvDtype) -> list[Scan]: ...

    @abstractmethod
    def kv_bytes(self, dtype: KvDtype) -> float:
        """Return the cache that each token adds."""

    def state_bytes(self, dtype: KvDtype) -> float:
        """Return the cache that each sequence needs whatever its length."""
        return 0

    def shards(self, tp: int) -> int:
        """Return how many ways tensor parallelism can split the cache. Past that it makes copies."""
        return 1


class GroupedQueryAttention(Attention):
    """Multi-head or grouped-query attention, over the whole context or over a sliding window."""

    type: Literal["gqa"] = "gqa"
    kv_heads: Count
    head_dim: Count
    window: Count | None = None
    gated: bool = False

    def parameters(self, hidden: int) -> int:
        query = hidden * self.heads * self.head_dim
        key_and_value = 2 * hidden * self.kv_heads * self.head_dim
        output = query
        gate = query if self.gated else 0
        return query + key_and_value + output + gate

    def scans(self, dtype: KvDtype) -> list[Scan]:
        flops = _visit_flops(self.heads, self.head_dim, self.head_dim)
        return [Scan(flops, self._entry_bytes(dtype), limit=self.window or inf)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        return 0 if self.window else self._entry_bytes(dtype)

    def state_bytes(self, dtype: KvDtype) -> float:
        return self.window * self._entry_bytes(dtype) if self.window else 0

    def shards(self, tp: int) -> int:
        return min(tp, self.kv_heads)

    def _entry_bytes(self, dtype: KvDtype) -> int:
        key_and_value = 2 * self.kv_heads * self.head_dim
        return key_and_value * ELEMENT_BYTES[dtype]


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
    indexer: Indexer | None = None

    def parameters(self, hidden: int) -> int:
        query_width = self.q_rank or hidden
        query = hidden * self.q_rank + query_width * self.heads * (self.nope_dim + self.rope_dim)
        key_and_value = hidden * (self.kv_rank + self.rope_dim) + self._up_projection_parameters()
        output = self.heads * self.v_dim * hidden
        indexer = self.indexer.parameters(hidden, query_width) if self.indexer else 0
        return query + key_and_value + output + indexer

    def scans(self, dtype: KvDtype) -> list[Scan]:
        # In the absorbed form, the latent itself serves as both the key and the value.
        absorbed_flops = _visit_flops(self.heads, self.kv_rank + self.rope_dim, self.kv_rank)
        entry_bytes = self._entry_bytes(dtype)
        if self.indexer:
            return [Scan(absorbed_flops, entry_bytes, limit=self.indexer.top_k), self.indexer.scan(dtype)]
        expansion = Expansion(
            visit_flops=_visit_flops(self.heads, self.nope_dim + self.rope_dim, self.v_dim),
            entry_flops=FLOPS_PER_MAC * self._up_projection_parameters(),
        )
        return [Scan(absorbed_flops, entry_bytes, expansion=expansion)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        indexer_bytes = self.indexer.key_bytes(dtype) if self.indexer else 0
        return self._entry_bytes(dtype) + indexer_bytes

    def _up_projection_parameters(self) -> int:
        return self.kv_rank * self.heads * (self.nope_dim + self.v_dim)

    def _entry_bytes(self, dtype: KvDtype) -> int:
        if self.indexer and dtype == "fp8":
            scale_bytes = self.kv_rank * FP32_BYTES // LATENT_SCALE_GROUP
            return self.kv_rank * FP8_BYTES + scale_bytes + self.rope_dim * BF16_BYTES
        return (self.kv_rank + self.rope_dim) * ELEMENT_BYTES[dtype]


DELTA_RULE_PRODUCTS = 3
"""For each token, the delta rule recalls a value from the state, updates the state, and queries it."""


class LinearAttention(Attention):
    """Gated DeltaNet, whose state is an FP32 matrix for each value head and a short convolution's inputs."""

    type: Literal["linear"] = "linear"
    key_heads: Count
    key_dim: Count
    value_dim: Count
    conv_kernel: Count

    def parameters(self, hidden: int) -> int:
        gate_and_output = 2 * self.heads * self.value_dim
        decay_and_step_size = 2 * self.heads
        return hidden * (self._conv_channels() + gate_and_output + decay_and_step_size)

    def scans(self, dtype: KvDtype) -> list[Scan]:
        flops = FLOPS_PER_MAC * DELTA_RULE_PRODUCTS * self._matrix_elements()
        read_and_written_bytes = 2 * self.state_bytes(dtype)
        return [Scan(flops, read_and_written_bytes, limit=1)]

    def kv_bytes(self, dtype: KvDtype) -> float:
        return 0

    def state_bytes(self, dtype: KvDtype) -> float:
        conv_elements = (self.conv_kernel - 1) * self._conv_channels()
        return self._matrix_elements() * FP32_BYTES + conv_elements * BF16_BYTES

    def shards(self, tp: int) -> int:
        return min(tp, self.key_heads)

    def _matrix_elements(self) -> int:
        return self.heads * self.key_dim * self.value_dim

    def _conv_channels(self) -> int:
        query_and_key = 2 * self.key_heads * self.key_dim
        return query_and_key + self.heads * self.value_dim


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

    def parameters(self, hidden: int) -> int:
        width = self.heads * self.head_dim
        query = (hidden + width) * self.q_rank
        key_and_value = hidden * self.head_dim
        output = (width + self.o_groups * hidden) * self.o_rank
        indexer = self.indexer.parameters(hidden, self.q_rank) if self.indexer else 0
        return query + key_and_value + output + indexer + self._compressor_parameters(hidden)

    def scans(self, dtype: KvDtype) -> list[Scan]:
        flops = _visit_flops(self.heads, self.head_dim, self.head_dim)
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

    def _compressor_parameters(self, hidden: int) -> int:
        """Return the weights that compress tokens. A compressor projects each to a value and to a gate."""
        projections = 2
        if self.indexer:
            # The indexer has a compressor of its own, and overlapping windows double both.
            return 2 * projections * hidden * (self.head_dim + self.indexer.head_dim)
        return projections * hidden * self.head_dim if self.ratio else 0

    def _entry_bytes(self, dtype: KvDtype) -> int:
        if dtype == "fp8":
            scale_bytes = self.head_dim // COMPRESSED_SCALE_GROUP
            return (self.head_dim - self.rope_dim) * FP8_BYTES + scale_bytes + self.rope_dim * BF16_BYTES
        return self.head_dim * ELEMENT_BYTES[dtype]
