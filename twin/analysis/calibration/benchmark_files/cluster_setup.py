"""A declared cluster, as the cells of a table of points, for benchmarks that were run against all of it."""

from twin.analysis.calibration.benchmark_files.run import Cells
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role


def setup_of_cluster(definition: ClusterDefinition) -> Cells:
    """Return the cluster's cells. It has no GPU or layout here if one row cannot describe its pools."""
    cluster = definition.cluster
    if cluster is None:
        return {}
    engines = [instance.engine for instance in definition.instances]
    cells: Cells = {
        "model": cluster.model,
        "precision": cluster.precision,
        "kv_dtype": cluster.kv_dtype,
        "framework": next(filter(None, engines), cluster.calibration.preset),
    }
    if cluster.mtp.draft_tokens:
        cells["mtp"] = cluster.mtp.draft_tokens
        cells["accept_length"] = cluster.mtp.tokens_per_step
    hardware = cluster.pool(cluster.decoding_role).hardware
    if all(pool.hardware.gpu == hardware.gpu for pool in cluster.pools.values()):
        cells["gpu"] = hardware

    if cluster.colocated and not cluster.prefill:
        cells |= _layout(cluster, "colocated") | {"num_gpus": cluster.colocated.gpus}
    elif not cluster.colocated:
        cells |= _layout(cluster, "decode") | _layout(cluster, "prefill", prefix="p_")
        cells["p_workers"] = cluster.instance_count("prefill")
        cells["d_workers"] = cluster.instance_count("decode")
    return cells


def _layout(cluster: ClusterSpec, role: Role, prefix: str = "") -> Cells:
    layout = cluster.layout(role)
    return {f"{prefix}attn_tp": layout.tp, f"{prefix}attn_dp": layout.dp, f"{prefix}moe_ep": layout.ep}
