"""A roster says which nodes and instances a cluster's operators expect to be serving."""

from collections.abc import Iterable
from typing import Self

from twin.schema import Message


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
    follows_pods: bool = False
    """The declared instances come from pods, so only the nodes that run one of them are expected."""
    departed_pods: frozenset[str] = frozenset()
    """The pods of these instances are being deleted, or have gone."""
    podless_nodes: frozenset[str] = frozenset()
    """These nodes report, but run no engine's pod. An autoscaler may take them away."""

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

    def after_pods(self, departed: frozenset[str], reporting_nodes: Iterable[str]) -> Self:
        """Return the roster once these instances' pods have begun to leave."""
        staying = [nodes for name, nodes in self.instances.items() if name not in departed]
        reporting = frozenset(reporting_nodes)
        # If no name matches, the agents name the nodes otherwise than Kubernetes does, and any may run a pod.
        names_match = not reporting.isdisjoint(self.nodes | self.removed_nodes)
        podless = reporting.difference(*staying) if self.follows_pods and names_match else frozenset()
        return self.model_copy(update={"departed_pods": departed, "podless_nodes": podless})

    def instances_on(self, node: str) -> list[str]:
        return [name for name, nodes in self.instances.items() if node in nodes]

    def expects_node(self, name: str) -> bool:
        """Say whether the node should be up. An operator drains a node in order to switch it off."""
        return not (name in self.drained_nodes or name in self.removed_nodes or name in self.podless_nodes)

    def expects_instance(self, name: str) -> bool:
        return not (name in self.removed_instances or name in self.departed_pods or self.drains(name))

    def drains(self, name: str) -> bool:
        """Say whether the instance is drained, by its name or by one of its nodes."""
        return name in self.drained_instances or not self.drained_nodes.isdisjoint(
            self.instances.get(name, ())
        )
