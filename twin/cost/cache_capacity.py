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
    pools = [
        pool_cache_tokens(cluster, switches, InstanceCost.of(cluster, role), cluster.pool(role).nodes)
        for role in caching_roles(cluster, switches)
    ]
    return CacheTokens(
        hbm=sum(pool.hbm for pool in pools),
        dram=sum(pool.dram for pool in pools),
        store=store_tokens(cluster),
    )


def pool_cache_tokens(
    cluster: ClusterSpec, switches: Switches, cost: InstanceCost, nodes: int
) -> CacheTokens:
    """Return what that many nodes of these instances can reach."""
    engines = nodes * cost.hardware.gpus / cost.layout.tp
    if not follows_prefixes(switches):
        # A router that scatters a session's turns leaves a copy of its prefix wherever they land.
        engines = 1
        nodes = nodes if switches.peer_cache else 1
    engine_tokens = (
        max(0, cost.kv_capacity_bytes) / cost.kv_bytes_per_token if cost.kv_bytes_per_token else inf
    )
    node_tokens = _tokens_in(cost.hardware.dram_cache_gb, cluster)
    return CacheTokens(engines * engine_tokens, nodes * node_tokens, store_tokens(cluster))


def store_tokens(cluster: ClusterSpec) -> float:
    return _tokens_in(cluster.store.capacity_gb or inf, cluster) if cluster.store else 0


def _tokens_in(size_gb: float, cluster: ClusterSpec) -> float:
    token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
    return size_gb * 1e9 / token_bytes if token_bytes else inf


def caching_roles(cluster: ClusterSpec, switches: Switches) -> list[Role]:
    """Return the pools that keep a prefix cache in HBM and DRAM."""
    return [
        role for role in cluster.pools if role == "colocated" or (role == "prefill" and switches.local_cache)
    ]


def follows_prefixes(switches: Switches) -> bool:
    """Return whether the router sends a prompt back to the engine that has its prefix."""
    return switches.placement == "affinity" or (switches.placement == "scored" and switches.prefix_weight > 0)
