"""A live cluster's unhealthy nodes, as the faults of a scenario."""

from twin.simulator.layout import simulated_engines
from twin.specs.cluster import ClusterSpec
from twin.specs.fault import MAX_FAULTS, SLOWEST, Fault
from twin.specs.roles import Role
from twin.specs.topology import Topology, lay_out

NodeSpeeds = dict[str, float | None]
"""Each unhealthy node's name maps to the share of its read rate that is left, or to None if it is out."""


def faults_of_nodes(cluster: ClusterSpec, topology: Topology, speeds: NodeSpeeds) -> list[Fault]:
    """Return a fault for each unhealthy node that an instance uses.

    A scenario does not have the live nodes' names. It numbers each pool's nodes in the order of its engines.
    """
    engine_map = simulated_engines(cluster, topology)
    faults = []
    for role in cluster.pools:
        nodes = [node for engine_nodes in engine_map.node_groups[role] for node in engine_nodes]
        for number, node in enumerate(nodes):
            if node.name in speeds:
                faults.append(_fault(f"{role}-{number}", speeds[node.name]))
    return faults[:MAX_FAULTS]


def pools_with_no_instance(cluster: ClusterSpec, faults: list[Fault]) -> list[Role]:
    """Return the pools in which every instance has a node that is lost."""
    lost = {fault.node for fault in faults if fault.kind == "node"}
    surviving = {instance.role for instance in lay_out(cluster).instances if lost.isdisjoint(instance.nodes)}
    return [role for role in cluster.pools if role not in surviving]


def without_losses_in(roles: list[Role], cluster: ClusterSpec, faults: list[Fault]) -> list[Fault]:
    nodes = {node.name for node in lay_out(cluster).nodes if node.role in roles}
    return [fault for fault in faults if not (fault.kind == "node" and fault.node in nodes)]


def _fault(node: str, speed: float | None) -> Fault:
    if speed is None:
        return Fault(kind="node", node=node)
    if speed == 0:
        return Fault(kind="nic", node=node, speed=0)
    return Fault(kind="nic", node=node, speed=max(SLOWEST, round(speed, 2)))
