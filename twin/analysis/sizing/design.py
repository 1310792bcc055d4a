"""A design is a scenario's cluster and policy. These functions describe one, and change its pools."""

from collections.abc import Iterator
from math import lcm

from twin.cost.precision import usable_precisions
from twin.models.precision import Precision
from twin.schema import Spec
from twin.specs.cluster import ClusterSpec, Layout, PoolSpec
from twin.specs.hardware import Gpu, Hardware
from twin.specs.roles import Role
from twin.specs.scenario import Scenario
from twin.units import counted

INSTANCE_GPU_COUNTS = (1, 2, 4, 8, 16, 32, 64)
LARGE_DRAM_CACHE_GB_PER_GPU = 192
"""That is 1,536 GB on a node of eight GPUs, which leaves a quarter of its usual 2 TB for everything else."""
LARGE_BUFFER_GB = 320
"""The DualPath paper's nodes have a buffer of 80 GB, or of this size for a model with a large KV cache."""


class PoolLayout(Spec):
    """A pool's number of nodes, and the parallelism of each of its instances."""

    nodes: int
    tp: int
    dp: int
    ep: int

    @property
    def parallelism(self) -> str:
        return f"TP{self.tp} DP{self.dp} EP{self.ep}"

    def __str__(self) -> str:
        return f"{counted(self.nodes, 'node')} of {self.parallelism}"


def pool_layouts(cluster: ClusterSpec) -> dict[Role, PoolLayout]:
    layouts = {}
    for role, pool in cluster.pools.items():
        layout = cluster.layout(role)
        layouts[role] = PoolLayout(nodes=pool.nodes, tp=layout.tp, dp=layout.dp, ep=layout.ep)
    return layouts


def hardware_name(cluster: ClusterSpec) -> str:
    names = (pool.hardware.preset or "custom" for pool in cluster.pools.values())
    return " and ".join(dict.fromkeys(names))


def buffering_roles(design: Scenario) -> list[Role]:
    """Return the pools whose KV passes through DRAM buffers."""
    return [role for role in design.cluster.pools if design.policy.uses_buffers and role != "colocated"]


def gpus_of(cluster: ClusterSpec) -> int:
    return sum(pool.gpus for pool in cluster.pools.values())


def nodes_of(cluster: ClusterSpec) -> dict[Role, int]:
    return {role: pool.nodes for role, pool in cluster.pools.items()}


def instances_of(cluster: ClusterSpec) -> list[tuple[Role, Gpu, Layout]]:
    """Return what each pool is made of, leaving out how many there are."""
    return [(role, pool.hardware.gpu, cluster.layout(role)) for role, pool in cluster.pools.items()]


def pool_of(cluster: ClusterSpec, hardware: Hardware, layout: Layout, nodes: int) -> PoolSpec:
    """Return a pool whose layout is spelled out, so that it stays the same at any number of nodes."""
    has_experts = cluster.model.experts is not None
    return PoolSpec(
        nodes=nodes,
        hardware=hardware,
        tp=layout.tp,
        dp=layout.dp if has_experts else None,
        ep=layout.ep if has_experts else None,
    )


def with_cluster(design: Scenario, **changes: object) -> Scenario:
    """Return the design with these keys of its cluster changed. They are not validated."""
    return design.model_copy(update={"cluster": design.cluster.model_copy(update=changes)})


def with_nodes(design: Scenario, nodes: dict[Role, int]) -> Scenario:
    """Return the design with more or fewer of the same instances."""
    cluster = design.cluster
    pools: dict[str, object] = {}
    for role, count in nodes.items():
        pool = cluster.pool(role)
        resized = pool_of(cluster, pool.hardware, cluster.layout(role), count)
        pools[role] = resized.model_copy(update={"kv_cache_tokens": pool.kv_cache_tokens})
    return with_cluster(design, **pools)


def with_hardware(design: Scenario, roles: list[Role], **changes: object) -> Scenario:
    """Return the design with these keys changed in the hardware of those pools."""
    pools: dict[str, object] = {}
    for role in roles:
        pool = design.cluster.pool(role)
        pools[role] = pool.model_copy(update={"hardware": pool.hardware.model_copy(update=changes)})
    return with_cluster(design, **pools)


def fewest_nodes(hardware: Hardware, layout: Layout) -> int:
    """Return the fewest nodes that whole instances fill. A pool has a multiple of that number."""
    return lcm(hardware.gpus, layout.gpus) // hardware.gpus


def node_step(cluster: ClusterSpec, role: Role) -> int:
    return fewest_nodes(cluster.pool(role).hardware, cluster.layout(role))


def instance_layouts(cluster: ClusterSpec, hardware: Hardware) -> Iterator[Layout]:
    """Yield the layouts to try. Either TP shards the experts, or they spread over the whole instance."""
    model = cluster.model
    for tp in INSTANCE_GPU_COUNTS:
        stays_on_nvlink = tp <= hardware.nvlink_domain_gpus
        tiles_nodes = hardware.gpus % tp == 0 or tp % hardware.gpus == 0
        divides_heads = all(attention.heads % tp == 0 for attention in model.attention)
        if not (stays_on_nvlink and tiles_nodes and divides_heads):
            continue
        yield Layout(tp)
        if model.experts is None:
            continue
        for gpus in INSTANCE_GPU_COUNTS:
            if max(2, tp) <= gpus <= model.experts.routed:
                yield Layout(tp=tp, dp=gpus // tp, ep=gpus)


def precision_on(cluster: ClusterSpec, hardware: Hardware) -> Precision:
    """Return the cluster's own precision, or the nearest that this hardware has."""
    own = cluster.precision or cluster.model.precision
    if own in usable_precisions(cluster.model, hardware.gpu):
        return own
    return "fp8" if "fp8" in hardware.gpu.tflops else "bf16"


def large_dram_cache_gb(hardware: Hardware) -> float:
    return max(hardware.dram_cache_gb, LARGE_DRAM_CACHE_GB_PER_GPU * hardware.gpus)
