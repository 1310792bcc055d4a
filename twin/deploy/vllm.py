"""The `vllm serve` command of each process, for vLLM 0.32 or later."""

import json
from collections.abc import Iterator
from typing import Any

from twin.cost.instance import InstanceCost
from twin.cost.memory import hbm_limit
from twin.deploy import connector, needs
from twin.deploy.processes import Process, engines_on_a_node, has_tp_across_hosts
from twin.deploy.shell import MODEL, Command, Option, gpus_of
from twin.specs.cluster import ClusterSpec
from twin.specs.scenario import Scenario

NIXL_PORT = 5600
DATA_PARALLEL_PORT = 13345
MASTER_PORT = 29501
"""These three are vLLM's own defaults for NIXL's side channel, for DP ranks, and for TP across hosts."""
SURE_SHARE_OF_KV_SPACE = 0.5
"""Activations and CUDA graphs take HBM too, so only this share of the twin's KV space is sure to be there."""


def vllm_command(scenario: Scenario, name: str, process: Process) -> Command:
    options: list[Option] = [
        *_serving_options(name, process),
        *_parallel_options(process),
        *_model_options(scenario.cluster, process),
        *_batch_options(scenario),
    ]
    if transfer := _transfer_config(scenario, process):
        options.append(("--kv-transfer-config", json.dumps(transfer)))
    return Command(("vllm", "serve", MODEL), options, _environment(scenario, process))


def _serving_options(name: str, process: Process) -> Iterator[Option]:
    yield "--served-model-name", name
    if not process.is_head:
        yield ("--headless",)
        return
    yield "--host", process.address
    yield "--port", process.http_port
    yield ("--enable-prompt-tokens-details",)


def _parallel_options(process: Process) -> Iterator[Option]:
    instance = process.instance
    yield "--tensor-parallel-size", instance.tp
    if instance.ep > 1:
        yield ("--enable-expert-parallel",)
    if instance.dp > 1:
        yield "--data-parallel-size", instance.dp
    if len(instance.nodes) == 1:
        return
    if instance.dp > 1:
        yield "--data-parallel-address", process.head_address
        yield "--data-parallel-rpc-port", DATA_PARALLEL_PORT + process.port_offset
    # From these options vLLM works out each node's data-parallel ranks, if the nodes have equal parts.
    if has_tp_across_hosts(process.pool) or not process.knows_first_rank:
        yield "--nnodes", len(instance.nodes)
        yield "--node-rank", process.node_rank_argument
        yield "--master-addr", process.head_address
        yield "--master-port", MASTER_PORT
        return
    yield "--data-parallel-size-local", len(process.gpus) // instance.tp
    if not process.is_head:  # On the head, this option would make vLLM balance only the local ranks.
        yield "--data-parallel-start-rank", process.first_rank


def _model_options(cluster: ClusterSpec, process: Process) -> Iterator[Option]:
    model = cluster.model
    if needs.quantises_on_loading(cluster):
        yield "--quantization", "fp8_per_tensor"
    if cluster.kv_dtype == "fp8":
        yield "--kv-cache-dtype", "fp8"
    elif cluster.kv_dtype == "fp32":
        yield "--dtype", "float32"
    elif model.checkpoint_kv_dtype == "fp8" or needs.has_sparse_attention(model):  # `auto` may be FP8.
        yield "--kv-cache-dtype", "bfloat16"

    cost = InstanceCost.of(cluster, process.instance.role)
    # vLLM does not start unless one request of this length fits. With `auto` it takes the longest that does.
    surely_fits = model.max_positions <= SURE_SHARE_OF_KV_SPACE * hbm_limit(cost).tokens
    yield "--max-model-len", model.max_positions if surely_fits else "auto"
    if cost.kv_cache_tokens:
        yield "--kv-cache-memory-bytes", cost.kv_capacity_bytes // process.instance.tp
    if cluster.mtp.draft_tokens:
        yield "--speculative-config", json.dumps(_speculative_config(cluster))


def _speculative_config(cluster: ClusterSpec) -> dict[str, Any]:
    drafts = {"num_speculative_tokens": cluster.mtp.draft_tokens}
    if needs.needs_drafter(cluster):
        return {"method": "eagle3", "model": needs.DRAFTER_FOLDER, **drafts}
    return {"method": "mtp", **drafts}


def _batch_options(scenario: Scenario) -> Iterator[Option]:
    policy = scenario.policy
    yield ("--enable-prefix-caching",)
    yield "--block-size", needs.block_tokens(scenario.cluster)
    yield "--max-num-batched-tokens", policy.batch_tokens
    # vLLM refuses more requests than a step has tokens for, and each request takes its drafts too.
    most_requests = max(1, policy.batch_tokens // (1 + scenario.cluster.mtp.draft_tokens))
    yield "--max-num-seqs", min(policy.batch_sequences, most_requests)
    if needs.has_priorities(scenario):
        yield "--scheduling-policy", "priority"


def _transfer_config(scenario: Scenario, process: Process) -> dict[str, Any] | None:
    if connector.is_used(scenario, "vllm"):
        return connector.transfer_config(scenario, process)
    role = process.instance.role
    offloading = _offloading_config(scenario, process)
    if role == "colocated":
        return offloading
    nixl = {"kv_connector": "NixlConnector", "kv_role": connector.KV_ROLES[role]}
    if not offloading:
        return nixl
    # The first connector with a hit loads it, so NIXL comes first for decode to take KV from prefill.
    parts = {"connectors": [nixl, offloading]}
    return {"kv_connector": "MultiConnector", "kv_role": "kv_both", "kv_connector_extra_config": parts}


def _offloading_config(scenario: Scenario, process: Process) -> dict[str, Any] | None:
    """Return vLLM's own tiers: an engine's share of the node's DRAM, and behind it the store."""
    node_gb = needs.staging_gb(scenario, process.instance.role)
    if not node_gb or has_tp_across_hosts(process.pool):
        return None
    options: dict[str, Any] = {
        "cpu_bytes_to_use": round(node_gb * 1e9 / engines_on_a_node(process.pool)),
        "offload_prompt_only": False,
    }
    if scenario.cluster.store:
        options["spec_name"] = "TieringOffloadingSpec"
        options["secondary_tiers"] = [{"type": "fs", "root_dir": process.store_folder}]
    return {"kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": options}


def _environment(scenario: Scenario, process: Process) -> dict[str, str | int]:
    environment = gpus_of(process)
    if len(process.instance.nodes) > 1:
        environment["VLLM_HOST_IP"] = process.address
    if process.instance.role == "colocated" or connector.is_used(scenario, "vllm"):
        return environment
    environment["VLLM_NIXL_SIDE_CHANNEL_HOST"] = process.address
    environment["VLLM_NIXL_SIDE_CHANNEL_PORT"] = NIXL_PORT + process.port_offset
    if needs.has_recurrent_layers(scenario.cluster.model):  # NIXL moves their state only in this layout.
        environment["VLLM_SSM_CONV_STATE_LAYOUT"] = "DS"
    return environment
