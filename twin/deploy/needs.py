"""What a scenario asks of its engines, in terms that vLLM and SGLang share."""

from twin.models.attention.compressed import CompressedAttention
from twin.models.attention.recurrent import RecurrentAttention
from twin.models.model import Model
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import Role
from twin.specs.scenario import Scenario

STORE_FOLDER = "/path/to/the/store"
DRAFTER_FOLDER = "/path/to/the/drafter"
BLOCK_MULTIPLE_TOKENS = 64
"""The kernels for MLA work on pages of this many tokens, and those for GQA take any multiple of it."""
MODELS_WITHOUT_MTP = frozenset(
    {
        "gpt-oss-120b",
        "kimi-k2",
        "kimi-k2.5",
        "llama-3.3-70b",
        "minimax-m2.5",
        "qwen2.5-32b",
        "qwen3-235b-a22b",
        "qwen3-32b",
    }
)
"""The published checkpoints of these catalog models have no MTP layer, so they need a separate drafter."""


def dram_cache_gb(scenario: Scenario, role: Role) -> float:
    """Return the size of the prefix cache that the simulation gives each of a pool's nodes in DRAM."""
    has_cache = role == "colocated" or (role == "prefill" and scenario.policy.local_cache)
    return scenario.cluster.pool(role).hardware.dram_cache_gb if has_cache else 0


def staging_gb(scenario: Scenario, role: Role) -> float:
    """Return the DRAM that a node's stock engines offload to. They reach a store only through DRAM."""
    cache_gb = dram_cache_gb(scenario, role)
    if cache_gb or not scenario.cluster.store:
        return cache_gb
    return scenario.cluster.pool(role).hardware.buffer_gb


def block_tokens(cluster: ClusterSpec) -> int:
    return rounded_up(cluster.block_tokens, BLOCK_MULTIPLE_TOKENS)


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def has_priorities(scenario: Scenario) -> bool:
    return len({each.priority for each in scenario.workload.classes}) > 1


def needs_drafter(cluster: ClusterSpec) -> bool:
    return bool(cluster.mtp.draft_tokens) and cluster.model.preset in MODELS_WITHOUT_MTP


def quantises_on_loading(cluster: ClusterSpec) -> bool:
    """Both engines can turn BF16 weights into FP8 as they load them. Other formats need a checkpoint."""
    return cluster.model.precision == "bf16" and cluster.precision == "fp8"


def has_recurrent_layers(model: Model) -> bool:
    return any(isinstance(group, RecurrentAttention) for group in model.attention)


def has_sparse_attention(model: Model) -> bool:
    return any(
        isinstance(group, CompressedAttention) or getattr(group, "indexer", None) for group in model.attention
    )


def windowed_layers(model: Model) -> int:
    return sum(group.layers for group in model.attention if getattr(group, "window", None))
