"""Whether a scenario's vLLM engines run the DualPath connector, and with which settings."""

from collections.abc import Iterator
from typing import Any

from twin.deploy import needs
from twin.deploy.processes import Process, engines_on_a_node, has_tp_across_hosts
from twin.specs.cluster import ClusterSpec, PoolSpec
from twin.specs.roles import Role
from twin.specs.scenario import Scenario
from twin.specs.topology import Engine

KEY_VARIABLE = "TWINPATH_CONNECTOR_KEY"
KV_ROLES: dict[Role, str] = {"prefill": "kv_producer", "decode": "kv_consumer", "colocated": "kv_both"}
PORT = 7700
TRANSIT_SHARE = 1 / 8
MAX_TRANSIT_GB = 512 * 2**20 / 1e9
"""The connector keeps that share of its buffer, up to this size, for blocks in transit."""
FEWEST_BUFFER_BLOCKS = 3
"""The connector needs a block for each direction of transit, and one to hold."""


def is_asked_for(scenario: Scenario) -> bool:
    """Return whether the scenario simulates what the connector does, and stock vLLM does not.

    On colocated engines the connector is a storage tier with no DRAM cache in front of it. So vLLM's own
    offloading, which has both tiers, serves those that have a DRAM cache.
    """
    cluster = scenario.cluster
    if not cluster.store:
        return False
    if cluster.prefill:
        return scenario.policy.uses_buffers
    return not needs.dram_cache_gb(scenario, "colocated")


def is_used(scenario: Scenario, engine: Engine) -> bool:
    return engine == "vllm" and is_asked_for(scenario) and not any(refusals(scenario.cluster))


def refusals(cluster: ClusterSpec) -> Iterator[str]:
    """Yield each thing in the cluster with which the connector does not start, or cannot be driven."""
    model = cluster.model
    if cluster.mtp.draft_tokens:
        yield "speculative decoding such as MTP (set cluster.mtp.draft_tokens to 0)"
    if needs.has_recurrent_layers(model):
        yield "this model's linear attention or state-space layers"
    if needs.has_sparse_attention(model):
        yield "this model's sparse attention"
    if needs.windowed_layers(model) == model.layers:
        yield "a sliding window in every layer"
    token_bytes = model.kv_bytes_per_token(cluster.kv_dtype) + model.window_bytes_per_token(cluster.kv_dtype)
    fewest_gb = FEWEST_BUFFER_BLOCKS * needs.block_tokens(cluster) * token_bytes / 1e9
    for role, pool in cluster.pools.items():
        if has_tp_across_hosts(pool):
            yield f"tensor parallelism across hosts (lower cluster.{role}.tp to {pool.hardware.gpus})"
        elif engine_buffer_gb(pool) < fewest_gb:
            yield f"a buffer of under {FEWEST_BUFFER_BLOCKS} blocks (raise cluster.{role}.hardware.buffer_gb)"


def engine_buffer_gb(pool: PoolSpec) -> float:
    """Return one engine's buffer: its share of the node's `buffer_gb`, and the slots for transit besides."""
    share_gb = pool.hardware.buffer_gb / engines_on_a_node(pool)
    return round(min(share_gb / (1 - TRANSIT_SHARE), share_gb + MAX_TRANSIT_GB), 3)


def transfer_config(scenario: Scenario, process: Process) -> dict[str, Any]:
    """Return the process's `--kv-transfer-config`. Each data-parallel rank adds its rank to the port."""
    store = scenario.cluster.store
    role = process.instance.role
    return {
        "kv_connector": "DualPathConnector",
        "kv_connector_module_path": "twinpath_connector",
        "kv_role": KV_ROLES[role],
        "kv_connector_extra_config": {
            "store": process.store_folder,
            "store_gb": store.capacity_gb if store else None,
            "host": process.address,
            "port": PORT + process.port_offset,
            "buffer_gb": engine_buffer_gb(process.pool),
            "layerwise": role != "decode" and scenario.policy.loading == "layerwise",
        },
    }
