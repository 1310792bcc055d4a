"""Every kind of attention layer gives its weights, its cache, and the scans that a query makes."""

from abc import abstractmethod
from math import inf
from typing import Literal, NamedTuple

from twin.schema import Count, Spec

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


class Matrix(NamedTuple):
    """The shape of one linear module's weights."""

    inputs: int
    outputs: int

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs


Matrices = dict[str, Matrix]
"""Matrices go by the names of their modules in a checkpoint, which is how quantisers refer to them."""


def count_parameters(matrices: Matrices) -> int:
    return sum(matrix.parameters for matrix in matrices.values())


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
    chunk: int = 0
    """If this is set, it equals `limit`, and the sweep starts afresh after every so many tokens."""
    sharded: bool = True
    """Tensor parallelism splits these entries as it does the rest of the layer's cache."""


def visit_flops(heads: int, key_dim: int, value_dim: int) -> int:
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

    def matrices(self, hidden: int, query_width: int) -> Matrices:
        return {
            "indexer.wq_b": Matrix(query_width, self.heads * self.head_dim),
            "indexer.wk": Matrix(hidden, self.head_dim),
            "indexer.weights_proj": Matrix(hidden, self.heads),
        }

    def scan(self, dtype: KvDtype, stride: int = 1) -> Scan:
        return Scan(visit_flops(self.heads, self.head_dim, value_dim=0), self.key_bytes(dtype), stride)


class Attention(Spec):
    """A group of `layers` identical attention layers. Every method gives the figure for one layer."""

    layers: Count
    heads: Count

    @abstractmethod
    def matrices(self, hidden: int) -> Matrices: ...

    @abstractmethod
    def scans(self, dtype: KvDtype) -> list[Scan]: ...

    @abstractmethod
    def kv_bytes(self, dtype: KvDtype) -> float:
        """Return the cache that each token adds."""

    def parameters(self, hidden: int) -> int:
        return count_parameters(self.matrices(hidden))

    def state_bytes(self, dtype: KvDtype) -> float:
        """Return the cache that each sequence needs whatever its length."""
        return 0

    def window_bytes(self, dtype: KvDtype) -> float:
        """Return the cache that each token needs only until a sliding window has passed it."""
        return 0

    def shards(self, tp: int) -> int:
        """Return how many ways tensor parallelism can split the cache. Past that it makes copies."""
        return 1

    def unsharded_kv_bytes(self) -> float:
        """Return the part of `kv_bytes` that every GPU holds whole, however the rest is split."""
        return 0

    def kv_bytes_with_copies(self, dtype: KvDtype, tp: int) -> float:
        """Return the cache that each token adds over an engine's `tp` GPUs."""
        unsharded = self.unsharded_kv_bytes()
        return (self.kv_bytes(dtype) - unsharded) * tp / self.shards(tp) + unsharded * tp
