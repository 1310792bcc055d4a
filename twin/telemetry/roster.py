"""A roster says which nodes and instances a cluster's operators expect to be serving."""

from typing import Self

from twin.specs.sample import Message


class Roster(Message):
    """The defaults describe an undeclared cluster, in which whatever has reported is expected."""

    revision: int | None = None
    """The nodes and instances are those of this revision of the cluster's definition."""
    nodes: frozenset[str] = frozenset()
    instances: dict[str, list[str]] = {}
    """Each declared instance runs on these nodes."""
    drained_nodes: frozenset[str] = frozenset()
    drained_instances: frozenset[str] = frozenset()
    removed_nodes: frozenset[str] = frozenset()
    """These nodes are no longer declared. They may go on reporting, but are not missed when they stop."""
    removed_instances: frozenset[str] = frozenset()

    def redeclared(self, revision: int, nodes: frozenset[str], instances: dict[str, list[str]]) -> Self:
        """Return the roster of a new definition, with whatever that leaves out noted as removed."""
        removed_nodes = (self.removed_nodes | self.nodes) - nodes
        removed_instances = self.removed_instances.union(self.instances).difference(instances)
        changes = {
            "revision": revision,
            "nodes": nodes,
            "instances": instances,
            "removed_nodes": removed_nodes,
            "removed_instances": removed_instances,
        }
        return self.model_copy(update=changes)

    def instances_on(self, node: str) -> list[str]:
        return [name for name, nodes in self.instances.items() if node in nodes]

    def expects_node(self, name: str) -> bool:
        """Say whether the node should be up. An operator drains a node in order to switch it off."""
        return name not in self.drained_nodes and name not in self.removed_nodes

    def expects_instance(self, name: str) -> bool:
        if name in self.drained_instances or name in self.removed_instances:
            return False
        return self.drained_nodes.isdisjoint(self.instances.get(name, ()))
