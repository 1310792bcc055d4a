"""An operator drains nodes or single instances. This module says what that takes out of service."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from twin.specs.topology import InstanceSpec


class Drains(NamedTuple):
    nodes: tuple[str, ...] = ()
    instances: tuple[str, ...] = ()

    def stops(self, instance: InstanceSpec) -> bool:
        """Say whether an instance gets no new request. It stops when any one of its nodes is drained."""
        return instance.name in self.instances or any(node in self.nodes for node in instance.nodes)

    def share_by_node(self, instances: Iterable[InstanceSpec]) -> dict[str, float]:
        """Return the share of each node's instances that are drained by name, if any are."""
        running = Counter[str]()
        drained = Counter[str]()
        for instance in instances:
            running.update(instance.nodes)
            if instance.name in self.instances:
                drained.update(instance.nodes)
        return {node: count / running[node] for node, count in drained.items()}

    def idle_nodes(self, instances: Iterable[InstanceSpec]) -> set[str]:
        """Return the nodes that are drained, or whose instances all are."""
        emptied = [node for node, share in self.share_by_node(instances).items() if share == 1]
        return {*self.nodes, *emptied}
