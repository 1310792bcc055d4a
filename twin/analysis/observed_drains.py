"""A scenario loses only whole nodes. This module finds the nodes that stand for a live cluster's drains."""

from typing import NamedTuple

from twin.control.drains import Drains
from twin.specs.definition import ClusterDefinition
from twin.units import counted


class LostNodes(NamedTuple):
    names: set[str]
    assumptions: list[str]


def nodes_lost_to(drains: Drains, definition: ClusterDefinition) -> LostNodes:
    """Return the idle nodes, and the whole number of nodes that is nearest to those drained in part."""
    lost = drains.idle_nodes(definition.instances)
    shares = drains.share_by_node(definition.instances)
    assumptions = []
    for role, pool in definition.cluster.pools.items() if definition.cluster else ():
        in_pool = [node.name for node in definition.nodes if node.role == role]
        partly_drained = [name for name in in_pool if name in shares and name not in lost]
        if partly_drained:
            drained_nodes = sum(shares[name] for name in partly_drained)
            most_drained_first = sorted(partly_drained, key=lambda name: -shares[name])
            whole_nodes = round(drained_nodes)
            lost.update(most_drained_first[:whole_nodes])
            assumptions.append(
                f"Drained {role} instances that share their nodes with others add up to "
                f"{drained_nodes:.3g} nodes. The twin loses only whole nodes, so it leaves out "
                f"{counted(whole_nodes, 'node')} for them."
            )
        used_gpus = sum(each.tp * each.dp for each in definition.instances if each.role == role)
        if 0 < used_gpus < pool.gpus:
            assumptions.append(
                f"The {role} instances use {used_gpus} of their pool's {pool.gpus} GPUs. "
                "The twin fills every node, so it has more capacity than the cluster."
            )
    return LostNodes(lost, assumptions)
