"""The simulator models only even layouts. This module fits a declared topology to one."""

from collections.abc import Iterator
from contextlib import suppress

from twin.errors import InputError
from twin.scheduling.engine_map import EngineMap, instances_in_node_order
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import Role
from twin.specs.topology import InstanceSpec, Topology, lay_out


def simulated_engines(cluster: ClusterSpec, topology: Topology) -> EngineMap:
    """Map the declared instances if they have the cluster's layout, or else lay out new ones on its nodes."""
    with suppress(InputError):
        declared = EngineMap(cluster, topology)
        if all(_has_layout(declared, role) for role in cluster.pools):
            return declared
    instances = [instance for role in cluster.pools for instance in _laid_out(role, cluster, topology)]
    return EngineMap(cluster, Topology(nodes=topology.nodes, instances=instances))


def _has_layout(engine_map: EngineMap, role: Role) -> bool:
    """Return whether a pool's engines fill all of its nodes evenly, instance after instance."""
    pool = engine_map.cluster.pool(role)
    layout = engine_map.cluster.layout(role)
    engines = engine_map.engines[role]
    groups = engine_map.node_groups[role]
    nodes = [node for group in groups for node in group]
    nodes_per_engine = max(1, layout.tp // pool.hardware.gpus)
    engines_per_group = len(engines) / len(groups)
    return (
        len(engines) * layout.tp == pool.gpus
        and len(nodes) == len(set(nodes)) == pool.nodes
        and all(node.role == role for node in nodes)
        and all(len(group) == nodes_per_engine for group in groups)
        and all(engine.instance.dp == layout.dp for engine in engines)
        and all(engine.nodes == groups[int(at / engines_per_group)] for at, engine in enumerate(engines))
    )


def _laid_out(role: Role, cluster: ClusterSpec, topology: Topology) -> Iterator[InstanceSpec]:
    """Yield a pool's instances by the cluster's layout, under the declared names if there are as many."""
    standard = lay_out(cluster)
    standard_names = [node.name for node in standard.nodes if node.role == role]
    declared_names = [node.name for node in topology.nodes if node.role == role]
    node_names = dict(zip(standard_names, declared_names, strict=True))
    instances = instances_in_node_order(role, standard)
    declared = instances_in_node_order(role, topology)
    namesakes = declared if len(declared) == len(instances) else instances
    for instance, namesake in zip(instances, namesakes, strict=True):
        nodes = tuple(node_names[name] for name in instance.nodes)
        yield instance.model_copy(update={"name": namesake.name, "nodes": nodes})
