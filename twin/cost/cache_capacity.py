"""How many distinct tokens each tier of a cluster's prefix cache can hold."""

from math import inf
from typing import NamedTuple

from twin.cost.instance import InstanceCost
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches
from twin.specs.roles import Role


class CacheTokens(NamedTuple):
    """New KV is written to every tier, so the tiers do not add up: the largest is the whole cache."""

    hbm: float
    dram: float
    store: float


def cache_tokens(cluster: ClusterSpec, switches: Switches) -> CacheTokens:
    token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
    if not token_bytes:
        return CacheTokens(inf, inf, inf)
    hbm_tokens = 0.0
    dram_tokens = 0.0
    for role in caching_roles(cluster, switches):
        pool = cluster.pool(role)
        cost = InstanceCost.of(cluster, role)
        engine_tokens = max(0, cost.kv_capacity_bytes) / cost.kv_bytes_per_token
        node_tokens = pool.hardware.dram_cache_gb * 1e9 / token_bytes
        # A router that scatters a session's turns leaves a copy of its prefix wherever they land.
        engines = pool.gpus / pool.tp if follows_prefixes(switches) else 1
        nodes = pool.nodes if follows_prefixes(switches) or switches.peer_cache else 1
        hbm_tokens += engines * engine_tokens
        dram_tokens += nodes * node_tokens
    store_gb = (cluster.store.capacity_gb or inf) if cluster.store else 0
    return CacheTokens(hbm_tokens, dram_tokens, store_gb * 1e9 / token_bytes)


def caching_roles(cluster: ClusterSpec, switches: Switches) -> list[Role]:
    """Return the pools that keep a prefix cache in HBM and DRAM."""
    return [
        role for role in cluster.pools if role == "colocated" or (role == "prefill" and switches.local_cache)
    ]


def follows_prefixes(switches: Switches) -> bool:
    """Return whether the router sends a prompt back to the engine that has its prefix."""
    return switches.placement == "affinity" or (switches.placement == "scored" and switches.prefix_weight > 0)
