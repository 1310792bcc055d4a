"""These services let instances join a cluster and leave it, one at a time.

Each edits the definition as it is under the cluster's lock, so two people's edits never undo each other.
"""

from django.db import transaction

from controlplane.access.actors import Actor
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.clusters.models import Cluster
from controlplane.errors import Conflict, NotFound
from controlplane.replies import Json
from twin.control.membership import NewInstance, with_instance, without_instance, without_node
from twin.specs.definition import ClusterDefinition
from twin.specs.topology import InstanceSpec


@transaction.atomic
def add_instance(actor: Actor, name: str, new: NewInstance) -> Json:
    """Add an instance with its new nodes, and return it as it is then stored."""
    definition = rows.definition(clusters.lock(actor, name))
    _require_no_pods(definition)
    if any(instance.name == new.name for instance in definition.instances):
        raise Conflict(f"{name} already has an instance named {new.name}; choose another name")
    clusters.replace(actor, name, with_instance(definition, new), action="instance.add")
    return clusters.get_part(actor, name, "instances", new.name)


@transaction.atomic
def remove_instance(actor: Actor, name: str, instance_name: str, keep_nodes: bool) -> None:
    cluster = clusters.lock(actor, name)
    definition = rows.definition(cluster)
    leaving = find_instance(definition, instance_name)
    _require_no_pods(definition)
    if definition.cluster:
        _require_another_in_service(cluster, definition, leaving)
    clusters.replace(actor, name, without_instance(definition, leaving, keep_nodes), action="instance.remove")


@transaction.atomic
def remove_node(actor: Actor, name: str, node_name: str) -> None:
    """Remove a node on which no instance runs."""
    definition = rows.definition(clusters.lock(actor, name))
    leaving = next((node for node in definition.nodes if node.name == node_name), None)
    if leaving is None:
        raise NotFound(f"the cluster {name} has no node named {node_name!r:.80}")
    for instance in definition.instances:
        if node_name in instance.nodes:
            raise Conflict(f"the instance {instance.name} runs on {node_name}; remove the instance first")
    clusters.replace(actor, name, without_node(definition, leaving), action="node.remove")


@transaction.atomic
def remove_host(actor: Actor, name: str, node_name: str) -> None:
    """Remove a node with its instances, and with the other nodes on which only those instances ran."""
    cluster = clusters.lock(actor, name)
    for instance in rows.instances(cluster):
        if node_name in instance.nodes:
            remove_instance(actor, name, instance.name, keep_nodes=False)
    if cluster.nodes.filter(name=node_name).exists():
        remove_node(actor, name, node_name)


def find_instance(definition: ClusterDefinition, instance_name: str) -> InstanceSpec:
    for instance in definition.instances:
        if instance.name == instance_name:
            return instance
    raise NotFound(f"the cluster {definition.name} has no instance named {instance_name!r:.80}")


def _require_no_pods(definition: ClusterDefinition) -> None:
    if definition.follows_pods:
        raise Conflict(
            f"the instances of {definition.name} come from its pods, so add or delete a pod instead"
        )


def _require_another_in_service(
    cluster: Cluster, definition: ClusterDefinition, leaving: InstanceSpec
) -> None:
    role = leaving.role
    others = [each for each in definition.instances if each.role == role and each.name != leaving.name]
    if not others:
        raise Conflict(
            f"{leaving.name} is the last {role} instance; add another first, "
            "or take the whole pool out of the cluster's definition"
        )
    drains = cluster.drains()
    if all(drains.stops(each) for each in others):
        raise Conflict(f"every other {role} instance is drained; return one to service first")
