"""Reads vLLM's groups of KV cache layers, whose description changed between 0.32 and 0.36."""

from typing import Any, NamedTuple


class CacheGroup(NamedTuple):
    specs: list[Any]
    """The group's layers have these distinct layouts."""
    kinds: str
    keeps_every_token: bool
    """The group is causal attention with an entry for each token, so any prefix can be reused."""


def describe(group: Any) -> CacheGroup:
    if hasattr(group, "kv_cache_spec"):  # in 0.32 the spec's class gives both the layout and the policy
        spec = group.kv_cache_spec
        kind = type(spec).__name__
        is_causal_full_attention = kind in ("FullAttentionSpec", "MLAAttentionSpec") and not spec.non_causal
        return CacheGroup([spec], kind, is_causal_full_attention)
    specs = list(set(group.kv_cache_specs.values()))
    kinds = {type(spec).__name__ for spec in specs}
    manager = group.manager_cls.__name__
    is_plain = manager == "FullAttentionManager" and kinds <= {"AttentionSpec", "MLAAttentionSpec"}
    return CacheGroup(specs, " ".join([*sorted(kinds), manager]), is_plain and group.prefix_cacheable)
