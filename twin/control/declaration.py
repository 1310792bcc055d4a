"""This module reduces a cluster's definition to the declaration by which its telemetry is read."""

from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role
from twin.specs.workload import Workload
from twin.telemetry.declaration import Declaration, DeclaredClass, DeclaredReuse
from twin.workloads.load import profile_generated


def declaration_of(definition: ClusterDefinition) -> Declaration:
    """Return the declaration. This samples the workload, so a caller that asks each second caches it."""
    cluster = definition.cluster
    workload = definition.workload
    classes = {
        each.name: DeclaredClass(each.priority, each.slo or definition.slo)
        for each in (workload.classes if workload else ())
    }
    if cluster is None:
        return Declaration(slo=definition.slo, classes=classes)
    return Declaration(
        roles=tuple(cluster.pools),
        has_store=cluster.store is not None,
        slo=definition.slo,
        classes=classes,
        reuse=_reuse_of(definition.traffic, cluster) if definition.traffic and not cluster.store else None,
        dram_cache_tokens=_dram_cache_tokens(cluster),
    )


def mean_pause_s(workload: Workload) -> float:
    """Return the pause before a turn, as a mean over the agents of every class."""
    agents = sum(part.agents for part in workload.parts)
    return sum(part.agents * part.pause_s for part in workload.parts) / agents


def _reuse_of(workload: Workload, cluster: ClusterSpec) -> DeclaredReuse:
    input_tokens = 0.0
    hit_tokens = 0.0
    for part in workload.parts:
        prompt = profile_generated(part, 0, cluster.block_tokens).mean_prompt
        input_tokens += part.agents * prompt.input_tokens
        hit_tokens += part.agents * prompt.hit_tokens
    return DeclaredReuse(hit_rate=hit_tokens / input_tokens, pause_s=mean_pause_s(workload))


def _dram_cache_tokens(cluster: ClusterSpec) -> dict[Role, float]:
    token_bytes = max(1, cluster.model.kv_bytes_per_token(cluster.kv_dtype))
    return {
        role: pool.nodes * pool.hardware.dram_cache_gb * 1e9 / token_bytes
        for role, pool in cluster.pools.items()
    }
