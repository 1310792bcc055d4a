"""What the planner may choose on one kind of hardware: the variants, and each one's ways to build a pool."""

from collections.abc import Iterator
from itertools import product
from math import ceil, log2
from typing import NamedTuple

from twin.analysis.sizing.costs import node_dram_gb
from twin.analysis.sizing.design import (
    LARGE_BUFFER_GB,
    fewest_nodes,
    instance_layouts,
    large_dram_cache_gb,
    precision_on,
    with_cluster,
    with_hardware,
)
from twin.analysis.sizing.formulas import PoolFormula, TurnSample
from twin.cost.cache_capacity import caching_roles
from twin.cost.precision import usable_precisions
from twin.models.precision import Precision
from twin.specs.cluster import MAX_POOL_NODES, Layout, Mtp, PoolSpec
from twin.specs.hardware import Hardware
from twin.specs.roles import DISAGGREGATED_ROLES, ROLES, Role
from twin.specs.scenario import Scenario
from twin.specs.sizing import PlannerInput, Pools

MAX_POOL_SIZES = 36
"""A larger budget is searched in steps of several nodes, so that a pool has no more sizes than this."""
LEAST_CACHE_GAIN = 1.03
"""A larger DRAM cache is a candidate only if it promises this multiple of a smaller one's rate."""
ROLES_OF_POOLS: dict[Pools, tuple[Role, ...]] = {
    "disaggregated": DISAGGREGATED_ROLES,
    "colocated": ("colocated",),
}


class PoolOption(NamedTuple):
    """One way to build a pool, and the rate that the pool could serve if nothing else held it back."""

    nodes: int
    layout: Layout
    hardware: Hardware
    dram_gb: float
    """The whole pool gives this much DRAM to KV."""
    requests_per_s: float


class Variant(NamedTuple):
    """One choice of pools, precision, MTP, storage NICs and policy, with the options for each pool."""

    design: Scenario
    options: dict[Role, list[PoolOption]]


def variants_of(goal: PlannerInput, hardware: Hardware, sample: TurnSample, max_nodes: int) -> list[Variant]:
    variants = []
    for design in _variant_designs(goal, hardware, sample.demand.longest_tokens):
        options = {
            role: list(_pool_options(goal, design, role, sample, max_nodes)) for role in design.cluster.pools
        }
        if all(options.values()):
            variants.append(Variant(design, options))
    return variants


def buffer_sizes_gb(goal: PlannerInput, hardware: Hardware) -> list[float]:
    """Return the buffers to try, the smallest first. A larger one is tried only when a smaller one fills."""
    return sorted(set(goal.buffer_gb or [hardware.buffer_gb, max(hardware.buffer_gb, LARGE_BUFFER_GB)]))


def _variant_designs(goal: PlannerInput, hardware: Hardware, longest_tokens: int) -> Iterator[Scenario]:
    """Yield a design for each variant that the goal asks for. Its pools have one node as a placeholder."""
    cluster = goal.scenario.cluster
    longest_gb = longest_tokens * cluster.model.kv_bytes_per_token(cluster.kv_dtype) / 1e9
    buffers_gb = buffer_sizes_gb(goal, hardware)
    buffer_gb = next((size for size in buffers_gb if size > longest_gb), buffers_gb[-1])
    combinations = product(
        [(pools, policy) for pools in ROLES_OF_POOLS for policy in goal.policies_for(pools)],
        dict.fromkeys(_precisions(goal, hardware)),
        dict.fromkeys(goal.draft_tokens or [0, cluster.mtp.draft_tokens]),
        dict.fromkeys(goal.storage_nics or [hardware.storage_nics]),
    )
    for (pools, policy), precision, draft_tokens, storage_nics in combinations:
        own = {
            "storage_nics": storage_nics,
            "buffer_gb": buffer_gb if policy.uses_buffers else hardware.buffer_gb,
        }
        pool = PoolSpec(nodes=1, hardware=hardware.model_copy(update=own))
        yield with_cluster(
            goal.scenario.model_copy(update={"policy": policy}),
            precision=precision,
            mtp=Mtp(draft_tokens=draft_tokens, acceptance=cluster.mtp.acceptance),
            **{str(role): pool if role in ROLES_OF_POOLS[pools] else None for role in ROLES},
        )


def _precisions(goal: PlannerInput, hardware: Hardware) -> list[Precision]:
    cluster = goal.scenario.cluster
    if not goal.precisions:
        return [precision_on(cluster, hardware)]
    usable = usable_precisions(cluster.model, hardware.gpu)
    return [precision for precision in goal.precisions if precision in usable]


def _pool_options(
    goal: PlannerInput, design: Scenario, role: Role, sample: TurnSample, max_nodes: int
) -> Iterator[PoolOption]:
    """Yield each size, layout and cache of the pool that holds the longest request and can meet the SLO."""
    cluster = design.cluster
    hardware = cluster.pool(role).hardware
    by_cache = [
        with_hardware(design, [role], dram_cache_gb=size) for size in _cache_sizes(goal, design, role)
    ]
    # The formulas cannot tell what a larger cache does for prefixes that requests share with each other.
    least_gain = 0 if sample.demand.shares_prefixes else LEAST_CACHE_GAIN
    for layout in instance_layouts(cluster, hardware):
        formulas = [PoolFormula(each, role, layout, sample) for each in by_cache]
        if not formulas[0].holds(sample.demand.longest_tokens):
            continue
        for nodes in _pool_sizes(max_nodes):
            if nodes % fewest_nodes(hardware, layout):
                continue
            rate_to_beat = 0.0
            for cached, formula in zip(by_cache, formulas, strict=True):
                rate = formula.requests_per_s(nodes)
                if rate > rate_to_beat:
                    own_hardware = cached.cluster.pool(role).hardware
                    yield PoolOption(nodes, layout, own_hardware, nodes * node_dram_gb(cached, role), rate)
                    rate_to_beat = least_gain * rate


def _cache_sizes(goal: PlannerInput, design: Scenario, role: Role) -> list[float]:
    hardware = design.cluster.pool(role).hardware
    if role not in caching_roles(design.cluster, design.policy):
        return [hardware.dram_cache_gb]
    return sorted(set(goal.dram_cache_gb or [hardware.dram_cache_gb, large_dram_cache_gb(hardware)]))


def _pool_sizes(max_nodes: int) -> range:
    doublings = max(0, ceil(log2(max(1, max_nodes) / MAX_POOL_SIZES)))
    step = 2**doublings
    return range(step, min(max_nodes, MAX_POOL_NODES) + 1, step)
