"""An agent refuses the clusters that it cannot serve by these checks."""

from twin.errors import InputError
from twin.specs.cluster import ClusterSpec


def require_pairs_only(cluster: ClusterSpec, agent: str) -> None:
    if cluster.colocated:
        raise InputError(
            f"{agent} serves only prefill and decode pairs, and this cluster has a colocated pool; "
            "watch colocated engines with `twinpath-agent run`, or simulate them"
        )


def require_store(cluster: ClusterSpec, agent: str) -> None:
    if not cluster.store:
        raise InputError(f"{agent} reads KV from a shared store, and this cluster has storage: none")
