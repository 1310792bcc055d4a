"""What it takes to get from today's fleet to another, read off the differences between the two."""

from collections.abc import Iterator

from twin.analysis.sizing.design import buffering_roles, hardware_name
from twin.cost.cache_capacity import caching_roles, follows_prefixes
from twin.deploy.needs import needs_drafter
from twin.specs.cluster import ClusterSpec
from twin.specs.scenario import Scenario
from twin.units import counted, number, size


def steps_to_adopt(today: Scenario, design: Scenario) -> list[str]:
    return [
        *_routing_steps(today, design),
        *_memory_steps(today, design),
        *_storage_steps(today.cluster, design.cluster),
        *_balancing_steps(today, design),
        *_engine_steps(today.cluster, design.cluster),
        *_connector_steps(today, design),
        *_pool_steps(today.cluster, design.cluster),
    ]


def _routing_steps(today: Scenario, design: Scenario) -> Iterator[str]:
    if follows_prefixes(design.policy) and not follows_prefixes(today.policy):
        yield (
            "Put a cache-aware router, such as Twinpath's gateway, in front of the engines, so that a "
            "session returns to its own engine."
        )
    has_prefill = design.cluster.prefill and today.cluster.prefill
    if has_prefill and design.policy.local_cache and not today.policy.local_cache:
        yield "Turn on prefix caching in the prefill engines."


def _balancing_steps(today: Scenario, design: Scenario) -> Iterator[str]:
    if follows_prefixes(design.policy) and design.cluster.store and not today.cluster.store:
        yield (
            f"Have the router move a session once its engine has {design.policy.beta_s:g} s more of prompts "
            "to compute than another, since any engine can then load its prefix. Much of the saving may rest "
            "on that. Twinpath's gateway does so, exactly as simulated."
        )


def _memory_steps(today: Scenario, design: Scenario) -> Iterator[str]:
    todays_roles = caching_roles(today.cluster, today.policy)
    today_gb = max((today.cluster.pool(role).hardware.dram_cache_gb for role in todays_roles), default=0)
    for role in caching_roles(design.cluster, design.policy):
        cache_gb = design.cluster.pool(role).hardware.dram_cache_gb
        if cache_gb > today_gb:
            yield (
                f"Offload KV to {number(cache_gb)} GB of DRAM on each {role} node, against "
                f"{number(today_gb)} GB today. Check that the nodes have that much to spare."
            )


def _storage_steps(today: ClusterSpec, cluster: ClusterSpec) -> Iterator[str]:
    store = cluster.store
    if store is None:
        return
    hardware = cluster.pool(cluster.prefilling_role).hardware
    nics = f"{counted(hardware.storage_nics, 'storage NIC')} of {number(hardware.storage_nic_gbps)} Gb/s"
    if today.store is None:
        yield (
            f"Set up a shared store of {size((store.capacity_gb or 0) * 1e9)} that delivers "
            f"{number(store.gb_per_s)} GB/s, and connect each node to it by {nics}."
        )
    elif hardware.storage_nics > today.pool(today.prefilling_role).hardware.storage_nics:
        yield f"Give {nics} to each node that reads from the store."


def _engine_steps(today: ClusterSpec, cluster: ClusterSpec) -> Iterator[str]:
    if cluster.kv_dtype != today.kv_dtype:
        yield "Restart the engines with an FP8 KV cache. It changes answers, so run your evaluations first."
    precision = cluster.precision or cluster.model.precision
    if precision != (today.precision or today.model.precision):
        yield f"Get a checkpoint in {precision}, since the new GPUs lack today's precision."
    if cluster.mtp.draft_tokens > today.mtp.draft_tokens:
        source = "an EAGLE-3 drafter, since this model has no MTP layer" if needs_drafter(cluster) else "MTP"
        yield (
            f"Restart the engines with {source}. The figures assume that {cluster.mtp.acceptance:.0%} of the "
            "draft tokens are accepted, so measure that on your own traffic."
        )


def _connector_steps(today: Scenario, design: Scenario) -> Iterator[str]:
    roles = buffering_roles(design)
    if not roles:
        return
    buffer_gb = design.cluster.pool(roles[0]).hardware.buffer_gb
    had_buffers = bool(buffering_roles(today))
    if not had_buffers:
        yield (
            f"Install Twinpath's connector in vLLM, with {number(buffer_gb)} GB of DRAM for its buffers "
            "on each node, and send requests through Twinpath's gateway. Neither has run on a GPU yet."
        )
    elif buffer_gb > today.cluster.pool(roles[0]).hardware.buffer_gb:
        yield f"Raise each node's DRAM buffer to {number(buffer_gb)} GB."
    if design.policy.second_path and not (had_buffers and today.policy.second_path):
        yield "Turn on the second read path, and give collectives priority over KV on the compute network."
    if design.policy.keep_in != "none" and not (had_buffers and today.policy.keep_in != "none"):
        yield "Turn on KV retention in the decode nodes' DRAM."


def _pool_steps(today: ClusterSpec, cluster: ClusterSpec) -> Iterator[str]:
    if cluster.prefill and not today.prefill:
        yield "Split the fleet into prefill and decode pools, with KV transfer over RDMA between them."
    if today.prefill and not cluster.prefill:
        yield "Merge the pools, so that each engine computes its own prompts."
    is_same_hardware = hardware_name(cluster) == hardware_name(today)
    for role, pool in cluster.pools.items():
        layout = cluster.layout(role)
        nodes = counted(pool.nodes, f"{role} node")
        if not (is_same_hardware and role in today.pools and layout == today.layout(role)):
            yield f"Run {nodes} of {pool.hardware.preset or 'the new kind'}, in instances of {layout}."
        elif pool.nodes != today.pool(role).nodes:
            yield f"Run {nodes}, against {today.pool(role).nodes} today."
