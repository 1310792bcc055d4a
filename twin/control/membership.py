"""These edits add one instance to a cluster's definition, or remove one, and keep its pools in step."""

from collections.abc import Sequence

from pydantic import Field

from twin.errors import InputError, validated
from twin.scheduling.engine_map import EngineMap
from twin.schema import Name, Spec
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role
from twin.specs.topology import InstanceSpec, NicSpec, NodeSpec, server_root


class NewNode(Spec):
    name: Name
    nics: tuple[NicSpec, ...] | None = Field(
        None, max_length=128, description="By default the node has the same NICs as its pool's last node."
    )
    rack: Name | None = None


class NewInstance(InstanceSpec):
    """An instance joins its pool, on declared nodes or on new ones."""

    new_nodes: tuple[NewNode, ...] = Field(
        (), max_length=1024, description="These of the instance's nodes are not declared yet, and join too."
    )


def with_instance(definition: ClusterDefinition, new: NewInstance) -> ClusterDefinition:
    instance = InstanceSpec.model_validate(new.model_dump(exclude={"new_nodes"}))
    nodes = [*definition.nodes, *(_declared(node, instance, definition) for node in new.new_nodes)]
    _require_own_nodes(instance, nodes)
    _require_own_url(instance, definition.instances)
    if definition.cluster:
        _require_free_gpus(instance, definition.instances, definition.cluster)
    edited = _with_topology(definition, instance.role, nodes, [*definition.instances, instance])
    if edited.cluster:
        EngineMap.of(edited)  # This refuses the instances that no gateway could schedule together.
    return edited


def without_instance(
    definition: ClusterDefinition, leaving: InstanceSpec, keep_nodes: bool
) -> ClusterDefinition:
    """Remove an instance and, unless `keep_nodes`, those of its nodes on which nothing else runs."""
    instances = [each for each in definition.instances if each.name != leaving.name]
    emptied = set() if keep_nodes else set(leaving.nodes).difference(*(each.nodes for each in instances))
    nodes = [node for node in definition.nodes if node.name not in emptied]
    return _with_topology(definition, leaving.role, nodes, instances)


def without_node(definition: ClusterDefinition, leaving: NodeSpec) -> ClusterDefinition:
    """Remove a node on which no instance runs."""
    nodes = [node for node in definition.nodes if node.name != leaving.name]
    return _with_topology(definition, leaving.role, nodes, definition.instances)


def _declared(new: NewNode, instance: InstanceSpec, definition: ClusterDefinition) -> NodeSpec:
    if new.name not in instance.nodes:
        raise InputError(f"{instance.name} does not run on the new node {new.name}; add it to nodes")
    if any(node.name == new.name for node in definition.nodes):
        raise InputError(f"the node {new.name} is declared already; remove it from new_nodes")
    nics = new.nics
    if nics is None:
        pool_nodes = [node for node in definition.nodes if node.role == instance.role]
        nics = pool_nodes[-1].nics if pool_nodes else ()
    return NodeSpec(name=new.name, role=instance.role, nics=nics, rack=new.rack)


def _require_own_nodes(instance: InstanceSpec, nodes: Sequence[NodeSpec]) -> None:
    roles = {node.name: node.role for node in nodes}
    for name in instance.nodes:
        if name not in roles:
            raise InputError(f"the node {name} is not declared; list it under new_nodes to add it")
        if roles[name] != instance.role:
            raise InputError(f"{name} is a {roles[name]} node, so it cannot run a {instance.role} instance")


def _require_own_url(instance: InstanceSpec, others: Sequence[InstanceSpec]) -> None:
    if not instance.url and others and all(each.url for each in others):
        raise InputError(f"give {instance.name} a url, as the cluster's other instances have")
    for other in others:
        if instance.url and other.url and server_root(other.url) == server_root(instance.url):
            raise InputError(f"{other.name} already has the url {instance.url}")


def _require_free_gpus(instance: InstanceSpec, others: Sequence[InstanceSpec], cluster: ClusterSpec) -> None:
    """Require that the instance, and those that share a node with it, fit on all of their nodes."""
    node_gpus = cluster.pool(instance.role).hardware.gpus
    if not instance.nodes:
        return
    neighbours = [each for each in others if set(each.nodes).intersection(instance.nodes)]
    nodes = set(instance.nodes).union(*(each.nodes for each in neighbours))
    free_gpus = len(nodes) * node_gpus - sum(each.tp * each.dp for each in neighbours)
    if instance.tp * instance.dp > free_gpus:
        raise InputError(
            f"{instance.name} needs tp x dp = {instance.tp * instance.dp} GPUs, and its nodes have "
            f"{max(0, free_gpus)} free; put it on other nodes, or remove an instance from those first"
        )


def _with_topology(
    definition: ClusterDefinition, role: Role, nodes: Sequence[NodeSpec], instances: Sequence[InstanceSpec]
) -> ClusterDefinition:
    """Return the definition with these nodes and instances, of which only that pool's have changed."""
    cluster = definition.cluster
    if cluster:
        cluster = _resized(cluster, role, sum(node.role == role for node in nodes))
    changes = {"cluster": cluster, "nodes": nodes, "instances": instances}
    edited = validated(ClusterDefinition, dict(definition) | changes)
    if cluster and edited.simulated:
        used_gpus = sum(each.tp * each.dp for each in instances if each.role == role)
        if used_gpus != cluster.pool(role).gpus:
            raise InputError(
                "a simulated cluster's instances fill their nodes, so it changes only by whole nodes; "
                "drain an instance instead"
            )
    return edited


def _resized(cluster: ClusterSpec, role: Role, nodes: int) -> ClusterSpec:
    pool = cluster.pool(role)
    if nodes == pool.nodes:
        return cluster
    changes = {"nodes": nodes}
    if cluster.model.experts and not (pool.dp or pool.ep):
        # Such an instance spreads over its whole pool, and must now keep its present size.
        changes["dp"] = cluster.layout(role).dp
        changes["ep"] = cluster.layout(role).ep
    return validated(ClusterSpec, dict(cluster) | {role: dict(pool) | changes})
