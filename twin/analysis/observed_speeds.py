"""A live cluster's state shows which of its nodes read more slowly than they should."""

from twin.analysis.observed_faults import NodeSpeeds
from twin.specs.definition import ClusterDefinition
from twin.telemetry.bandwidth import HYSTERESIS
from twin.telemetry.cluster_state import ClusterState


def slow_nodes(definition: ClusterDefinition, state: ClusterState, now: float) -> NodeSpeeds:
    """Return the nodes that report a slower read rate than they declare."""
    efficiency = definition.cluster.calibration.storage_efficiency if definition.cluster else 1
    declared_bytes_per_s = {node.name: node.storage_bytes_per_s for node in definition.nodes}
    speeds: NodeSpeeds = {}
    for name, node in state.nodes.items():
        if node.is_stale(now) or node.storage_bytes_per_s is None or not declared_bytes_per_s.get(name):
            continue
        usable_bytes_per_s = node.bandwidth.usable(node.storage_bytes_per_s, efficiency, None)
        speed = usable_bytes_per_s / efficiency / declared_bytes_per_s[name]
        if speed < 1 / HYSTERESIS:
            speeds[name] = speed
    return speeds
