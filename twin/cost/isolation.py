"""What KV traffic and collectives cost each other on a compute NIC."""

from twin.fabric.arbiter import lane_shares
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches

SUBMIT_S = {"rdma": 1e-6, "cuda": 6e-6}
"""To post one Layer Block, as an RDMA Write or a cudaMemcpyAsync (the DualPath paper's figures)."""

# A DeepEP dispatch of 131 us takes 877 us beside KV that fills 0.4 of the link, and 141 us with lanes.
_SHARED_WAIT_S = (877e-6 - 131e-6) / 0.4
_LANE_WAIT_S = (141e-6 - 131e-6) / 0.4

_STARVED = 1e-6


def kv_floor(switches: Switches) -> float:
    """The share of a link that is left to KV while collectives want all of it."""
    return max(_STARVED, lane_shares(switches)[switches.kv_vl]) if switches.lanes else 0.5


def posts_per_byte(cluster: ClusterSpec, tp: int) -> float:
    """Each Layer Block is posted in pieces, one for each shard at `tp`."""
    caching = [attention for attention in cluster.model.attention if attention.kv_bytes(cluster.kv_dtype)]
    pieces = sum(attention.layers * attention.shards(tp) for attention in caching)
    return pieces / max(1, cluster.storage.block_tokens * cluster.model.kv_bytes_per_token(cluster.kv_dtype))


def collective_wait_s(switches: Switches, kv_share: float) -> float:
    """A collective finds KV ahead of it `kv_share` of the time: one burst with lanes, else a queue."""
    return kv_share * (_LANE_WAIT_S if switches.lanes else _SHARED_WAIT_S)
